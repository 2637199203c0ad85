// Builds the package: `node scripts/build.mjs [--debug]`. What is up to date is left alone.

import { randomUUID } from 'node:crypto';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { runInstaller } from './run-installer.mjs';
import { ensureTools } from './tools.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'npm/dist');

/**
 * Makes `import 'mongo-locked'` work in this checkout, with the `mongo-locked` command beside the addon in
 * cargo's output. A debug build covers the whole workspace, so that `cargo test` can share it.
 *
 * @param {{ debug?: boolean }} [options]
 * @returns {Promise<string>} The directory of cargo's output.
 */
export async function build({ debug = false } = {}) {
  await compileTypeScript();
  const selection = debug
    ? ['--workspace']
    : ['--release', '-p', 'mongo-locked-node', '-p', 'mongo-locked-cli'];
  await runInstaller('cargo', ['build', ...selection], { cwd: root }).catch((error) => {
    if (error.code !== 'ENOENT') throw error;
    throw new Error('Building mongo-locked needs Rust, and cargo is not on the PATH. See https://rustup.rs');
  });
  const output = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', debug ? 'debug' : 'release');
  const { platformName } = createRequire(import.meta.url)(join(dist, 'platform.js'));
  const [library, addon] = [
    join(output, libraryName()),
    join(root, `npm/mongo-locked.${platformName()}.node`),
  ];
  if (stamp(library) !== stamp(addon)) replace(addon, library);
  return output;
}

/** Compiles npm/src to npm/dist. */
export async function compileTypeScript() {
  await ensureTools();
  const fresh = mkdtempSync(join(tmpdir(), 'mongo-locked-dist-'));
  try {
    const tsc = join(root, 'node_modules/typescript/bin/tsc');
    await runInstaller(process.execPath, [tsc, '--project', 'npm', '--outDir', fresh], { cwd: root });
    mkdirSync(dist, { recursive: true });
    for (const file of new Set([...readdirSync(dist), ...readdirSync(fresh)])) {
      const [built, installed] = [join(fresh, file), join(dist, file)];
      if (!existsSync(built)) rmSync(installed, { force: true });
      else if (!existsSync(installed) || !readFileSync(built).equals(readFileSync(installed))) {
        replace(installed, built);
      }
    }
  } finally {
    rmSync(fresh, { recursive: true });
  }
}

/** The addon's name in cargo's output. */
export function libraryName() {
  if (process.platform === 'win32') return 'mongo_locked_node.dll';
  return `libmongo_locked_node.${process.platform === 'darwin' ? 'dylib' : 'so'}`;
}

/** @param {string} file */
function stamp(file) {
  const stats = statSync(file, { throwIfNoEntry: false });
  return stats && `${stats.size} ${Math.round(stats.mtimeMs)}`;
}

/**
 * By renaming, since writing into a library crashes the processes that have it loaded.
 *
 * @param {string} file
 * @param {string} source
 */
function replace(file, source) {
  const partial = join(root, 'npm', `.${randomUUID()}.node`);
  const { atime, mtime } = statSync(source);
  copyFileSync(source, partial);
  utimesSync(partial, atime, mtime);
  renameSync(partial, file);
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  await build(parseArgs({ options: { debug: { type: 'boolean' } } }).values);
}
