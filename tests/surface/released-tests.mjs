// Lays out the release's tests and its rig so that they find this checkout's package, program and crate.

import { copyFileSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { outputDirectory } from '../../scripts/build.mjs';
import { extract, requireCommit } from '../../scripts/released.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));
const output = outputDirectory('debug');

/** Cargo's output for this checkout, which the release's tests share. */
export const target = dirname(output);
/** This checkout's workspace, by links, with the release's tests as further members. */
export const workspace = join(target, 'released-tests');
/** The release's files. */
export const release = join(workspace, 'release');
export const program = join(output, 'mongo-locked');

/** The release's Rust suites. Their names in cargo start with `released-`, since ours have the plain ones. */
export const RUST_SUITES = {
  attribute: 'tests/tests/attribute/main.rs',
  contract: 'tests/tests/contract/main.rs',
  fence: 'tests/tests/fence.rs',
  stored: 'tests/tests/stored/main.rs',
  telemetry: 'tests/tests/telemetry.rs',
  usage: 'crates/mongo-locked-cli/tests/usage.rs',
};

export async function layOut() {
  requireCommit();
  clearAway();
  await extract(release);
  usePackage();
  useCrates();
}

export function clearAway() {
  rmSync(workspace, { recursive: true, force: true });
}

function usePackage() {
  // With its own lock file, the release's rig would install other versions over our node_modules.
  for (const file of ['package.json', 'package-lock.json'])
    copyFileSync(join(root, file), join(release, file));
  for (const path of ['node_modules', 'npm/dist']) symlinkSync(join(root, path), join(release, path));
  mkdirSync(join(release, 'target/debug'), { recursive: true });
  symlinkSync(program, join(release, 'target/debug/mongo-locked'));
  symlinkSync(join(output, 'released-worker'), join(release, 'target/debug/worker'));
}

/**
 * Every member stays in the workspace under its usual path. Cargo then chooses the same features as ever, and
 * compiles nothing but the tests.
 */
function useCrates() {
  for (const path of ['README.md', 'bench', 'crates', 'examples', 'scripts', 'tests']) {
    symlinkSync(join(root, path), join(workspace, path));
  }
  copyFileSync(join(root, 'Cargo.lock'), join(workspace, 'Cargo.lock'));
  const members = 'members = ["release/crates/mongo-locked-cli", "release/tests", ';
  writeFileSync(join(workspace, 'Cargo.toml'), read(root, 'Cargo.toml').replace('members = [', members));
  rmSync(join(release, 'Cargo.toml'));

  const { usage, ...suites } = RUST_SUITES;
  rewriteManifest('crates/mongo-locked-cli', 'released-cli', { usage });
  rewriteManifest('tests/rig', 'released-rig', {}, '[lib]');
  rewriteManifest(
    'tests',
    'released-tests',
    suites,
    '[[bin]]\nname = "released-worker"\npath = "src/bin/worker.rs"',
  );
}

/** Gives a package of the release a name that is free and only the targets that are named. It keeps its dependencies. */
function rewriteManifest(directory, name, suites, otherTarget = '') {
  const [dependencies] = read(release, directory, 'Cargo.toml').match(/^\[dependencies\]\n(.+\n)+/m);
  const manifest = [
    `[package]\nname = "${name}"\nedition = "2024"\nautolib = false\nautobins = false\nautotests = false`,
    otherTarget,
    ...Object.entries(suites).map(
      ([suite, path]) =>
        `[[test]]\nname = "released-${suite}"\npath = ${JSON.stringify(join(release, path))}`,
    ),
    dependencies.replace(
      'mongo-locked-rig.workspace = true',
      'mongo-locked-rig = { package = "released-rig", path = "rig" }',
    ),
  ];
  writeFileSync(join(release, directory, 'Cargo.toml'), manifest.join('\n'));
}

function read(...path) {
  return readFileSync(join(...path), 'utf8');
}
