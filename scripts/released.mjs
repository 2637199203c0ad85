// `node scripts/released.mjs` builds the last release from this repository's history, and prints where it is.

import { spawnSync } from 'node:child_process';
import {
  constants,
  cpSync,
  existsSync,
  mkdirSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build, libraryName } from './build.mjs';
import { cacheDirectory } from './cache.mjs';
import { exclusively } from './exclusively.mjs';
import { runInstaller } from './run-installer.mjs';

/** The release that the current build must share locks with. */
export const COMMIT = '2e5a7e74bfe3c239749189951b2528b75bc16069';

const PROGRAM = process.platform === 'win32' ? 'mongo-locked.exe' : 'mongo-locked';
const root = fileURLToPath(new URL('..', import.meta.url));

/**
 * A debug build of the release, made on first use and then cached.
 *
 * @returns {Promise<{ module: string, program: string }>} The entry of its Node package, and its command line.
 */
export async function findReleased() {
  const prefix = cacheDirectory(`released-${COMMIT.slice(0, 12)}-${process.platform}-${process.arch}`);
  if (!existsSync(prefix)) {
    await exclusively(prefix, async () => {
      if (!existsSync(prefix)) await buildInto(prefix);
    });
  }
  return { module: join(prefix, 'npm/dist/index.js'), program: join(prefix, PROGRAM) };
}

/**
 * Only a finished build gets the final name, so an interrupted one is never mistaken for it.
 *
 * @param {string} prefix
 */
async function buildInto(prefix) {
  requireCommit();
  const current = await build({ debug: true });
  console.error(`Building the release, commit ${COMMIT.slice(0, 7)}, into ${prefix}`);

  const scratch = `${prefix}.partial`;
  const [source, staged] = [join(scratch, 'source'), join(scratch, 'package')];
  remove(scratch);
  try {
    await extract(source);
    await compileTypeScript(source, staged);
    const output = await compileRust(source, current);
    const { platformName } = createRequire(import.meta.url)(join(staged, 'npm/dist/platform.js'));
    renameSync(join(output, libraryName()), join(staged, `npm/mongo-locked.${platformName()}.node`));
    renameSync(join(output, PROGRAM), join(staged, PROGRAM));
    renameSync(staged, prefix);
  } finally {
    remove(scratch);
  }
}

/** Says what to do in a checkout that lacks the release's commit. */
export function requireCommit() {
  const { status, error } = spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: root });
  if (error) throw new Error(`Building the release needs git: ${error.message}`);
  if (status === 0) return;
  throw new Error(
    [
      `The release is built from commit ${COMMIT}, which this checkout does not have.`,
      'In a shallow clone, run `git fetch --unshallow`. In GitHub Actions, give actions/checkout `fetch-depth: 0`.',
    ].join('\n'),
  );
}

/**
 * Puts the release's files in a new directory, and their archive beside it.
 *
 * @param {string} source
 */
export async function extract(source) {
  const archive = join(dirname(source), 'source.tar');
  mkdirSync(source, { recursive: true });
  await runInstaller('git', ['archive', '--output', archive, COMMIT], { cwd: root });
  await runInstaller('tar', ['-xf', archive, '-C', source]);
}

/**
 * With this checkout's compiler, which saves an install.
 *
 * @param {string} source
 * @param {string} staged
 */
async function compileTypeScript(source, staged) {
  symlinkSync(join(root, 'node_modules'), join(source, 'node_modules'), 'junction');
  const tsc = join(root, 'node_modules/typescript/bin/tsc');
  const args = [tsc, '--project', 'npm', '--outDir', join(staged, 'npm/dist')];
  await runInstaller(process.execPath, args, { cwd: source });
  cpSync(join(source, 'package.json'), join(staged, 'package.json'));
}

/**
 * Builds in a directory of its own, since cargo gives both versions' files the same names.
 *
 * @param {string} source
 * @param {string} current The directory of cargo's output for this checkout.
 * @returns {Promise<string>} The same for the release.
 */
async function compileRust(source, current) {
  const target = resolve(source, 'target');
  const output = join(target, 'debug');
  copyDependencies(current, output);
  // The whole workspace is selected, as in `build`, so that the dependencies have the same features.
  await runInstaller('cargo', ['build', '--locked', '--workspace', '--lib', '--bin', 'mongo-locked'], {
    cwd: source,
    env: { ...process.env, CARGO_TARGET_DIR: target, CARGO_BUILD_BUILD_DIR: target, CARGO_INCREMENTAL: '0' },
  });
  return output;
}

/**
 * Copies the compiled dependencies, which saves minutes. Our own crates must stay behind: the release's sources
 * are older than they are, so cargo would take the current build for that of the release.
 *
 * @param {string} from
 * @param {string} to
 */
function copyDependencies(from, to) {
  for (const directory of ['.fingerprint', 'build', 'deps']) {
    const parent = join(from, directory);
    /** @param {string} path */
    const filter = (path) => {
      if (dirname(path) !== parent) return true;
      const name = basename(path);
      // In deps/, a file without an extension is a program or a test.
      return !/^(lib)?mongo[-_]locked/.test(name) && (directory !== 'deps' || name.includes('.'));
    };
    if (!existsSync(parent)) continue;
    const options = { recursive: true, preserveTimestamps: true, mode: constants.COPYFILE_FICLONE, filter };
    cpSync(parent, join(to, directory), options);
  }
}

/** @param {string} directory */
function remove(directory) {
  rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  try {
    console.log(dirname((await findReleased()).program));
  } catch (error) {
    console.error(error instanceof Error ? error.message : error);
    process.exitCode = 1;
  }
}
