// Builds the package: `node scripts/build.mjs [--debug] [--wasm] [--binding]`. What is up to date is left alone.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  utimesSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { ADDON_CRATE, addonName, BINDING_FILES, generateBinding } from './binding.mjs';
import { replace } from './replace.mjs';
import { runInstaller } from './run-installer.mjs';
import { ensureTools } from './tools.mjs';
import { buildWasm } from './wasm.mjs';
import { WORKSPACE } from './workspace.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'npm/dist');
/** The one file in npm/dist that `buildWasm` writes and the TypeScript compiler does not. */
export const WASM_MODULE = 'bridge/wasm-module.js';

/**
 * Makes `import 'mongo-locked'` work in this checkout, with the `mongo-locked` command beside the addon in
 * cargo's output. A debug build covers the whole workspace, so that `cargo test` can share it.
 *
 * @param {object} [options]
 * @param {boolean} [options.debug]
 * @param {boolean} [options.wasm] Also builds the WebAssembly fallback, which may fetch a toolchain.
 * @param {boolean} [options.binding] Also updates the committed loader and declarations.
 * @param {string[]} [options.crates] What a release build covers besides the addon and the command.
 * @returns {Promise<string>} The directory of cargo's output.
 */
export async function build({ debug = false, wasm = false, binding = false, crates = [] } = {}) {
  await ensureTools();
  const packages = [ADDON_CRATE, 'mongo-locked-cli', ...crates].map((name) => `--package=${name}`);
  const outDir = await compileRust(debug ? WORKSPACE : ['--release', ...packages]);
  const output = outputDirectory(debug ? 'debug' : 'release');
  const [library, addon] = [join(output, libraryName()), join(root, 'npm', await addonName())];
  if (stamp(library) !== stamp(addon)) install(addon, library);

  // A test compares these with the committed files. Updating those comes before the TypeScript, which may
  // not compile until then.
  await generateBinding(outDir, output);
  if (binding) for (const file of BINDING_FILES) install(join(root, 'npm', file), join(output, file));

  await compileTypeScript();
  if (wasm) await buildWasm();
  return output;
}

/** @param {'debug' | 'release'} profile */
export function outputDirectory(profile) {
  return resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', profile);
}

/**
 * @param {string[]} selection
 * @returns {Promise<string>} The addon's `OUT_DIR`, which cargo reports even when it has nothing to compile.
 */
async function compileRust(selection) {
  const args = ['build', ...selection, '--message-format=json-render-diagnostics'];
  const cargo = spawn('cargo', args, { cwd: root, stdio: ['ignore', 'pipe', 'inherit'] });
  const [[code, signal], report] = await Promise.all([once(cargo, 'exit'), text(cargo.stdout)]).catch(
    (error) => {
      if (error.code !== 'ENOENT') throw error;
      throw new Error(
        'Building mongo-locked needs Rust, and cargo is not on the PATH. See https://rustup.rs',
      );
    },
  );
  if (code !== 0) throw new Error(`cargo ended with ${signal ?? `exit code ${code}`}`);
  return report
    .split('\n')
    .filter((line) => line.startsWith('{'))
    .map((line) => JSON.parse(line))
    .find(
      ({ reason, package_id: id }) => reason === 'build-script-executed' && id.includes(`/${ADDON_CRATE}#`),
    ).out_dir;
}

/** Compiles npm/src to npm/dist. */
export async function compileTypeScript() {
  await ensureTools();
  const fresh = mkdtempSync(join(tmpdir(), 'mongo-locked-dist-'));
  try {
    const tsc = join(root, 'node_modules/typescript/bin/tsc');
    await runInstaller(process.execPath, [tsc, '--project', 'npm', '--outDir', fresh], { cwd: root });
    mkdirSync(dist, { recursive: true });
    for (const file of new Set([...filesIn(dist), ...filesIn(fresh)])) {
      if (file === join(WASM_MODULE)) continue;
      const [built, installed] = [join(fresh, file), join(dist, file)];
      if (!existsSync(built)) rmSync(installed, { force: true });
      else if (!existsSync(installed) || !readFileSync(built).equals(readFileSync(installed))) {
        mkdirSync(dirname(installed), { recursive: true });
        install(installed, built);
      }
    }
  } finally {
    rmSync(fresh, { recursive: true });
  }
}

/** @param {string} directory */
function filesIn(directory) {
  const paths = readdirSync(directory, { recursive: true, encoding: 'utf8' });
  return paths.filter((path) => statSync(join(directory, path), { throwIfNoEntry: false })?.isFile());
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
 * The copy keeps the time of its source, by which `stamp` knows it.
 *
 * @param {string} file
 * @param {string} source
 */
function install(file, source) {
  const { atime, mtime } = statSync(source);
  replace(file, (partial) => {
    copyFileSync(source, partial);
    utimesSync(partial, atime, mtime);
  });
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  const flag = /** @type {const} */ ({ type: 'boolean' });
  await build(parseArgs({ options: { debug: flag, wasm: flag, binding: flag } }).values);
}
