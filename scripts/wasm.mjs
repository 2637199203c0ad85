// Builds the WebAssembly form of the addon: `node scripts/wasm.mjs`. With `--lint` it runs clippy on that instead.

import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { cacheDirectory } from './cache.mjs';
import { exclusively } from './exclusively.mjs';
import { replace } from './replace.mjs';
import { runInstaller } from './run-installer.mjs';

const TARGET = 'wasm32-unknown-unknown';
const CONDA_RUST = '1.96.0';

const root = fileURLToPath(new URL('..', import.meta.url));
// Apart from the native build, which may be another compiler's.
const output = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', 'wasm');
const selection = ['--locked', '-p', 'mongo-locked-node', '--target', TARGET, '--profile', 'wasm'];

/** Writes npm/dist/bridge/wasm-module.js, unless that is up to date. The module is inside it, so a bundler takes it along. */
export async function buildWasm() {
  await cargo(['build', ...selection], await toolchain());
  const module = join(output, TARGET, 'wasm/mongo_locked_node.wasm');
  const [generated, script] = [join(output, 'generated'), join(root, 'npm/dist/bridge/wasm-module.js')];
  if (modified(script) > modified(module)) return;

  await cargo([
    'run',
    '--locked',
    '-p',
    'mongo-locked-bindgen',
    '--features',
    'tool',
    '--',
    module,
    generated,
  ]);
  // A bundler follows only a plain string.
  const glue = readFileSync(join(generated, 'module.js'), 'utf8').replaceAll(/String\.raw`(.*?)`/g, "'$1'");
  const reading = /^const wasmPath = .*\nconst wasmBytes = .*$/m;
  if (!reading.test(glue))
    throw new Error('wasm-bindgen no longer reads its module in the way that we replace');
  const bytes = readFileSync(join(generated, 'module_bg.wasm'), 'base64');
  mkdirSync(join(root, 'npm/dist/bridge'), { recursive: true });
  const inlined = glue.replace(reading, `const wasmBytes = Buffer.from('${bytes}', 'base64');`);
  replace(script, (partial) => writeFileSync(partial, inlined));
}

/**
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} [env]
 */
function cargo(args, env = process.env) {
  return runInstaller('cargo', args, { cwd: root, env: { ...env, CARGO_TARGET_DIR: output } });
}

/** @param {string} file */
function modified(file) {
  return statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

/**
 * The environment in which cargo can build for WebAssembly. The standard library for that must match the compiler
 * exactly, and not every Rust comes from rustup, so conda-forge supplies both where micromamba is at hand.
 */
async function toolchain() {
  const library = spawnSync('rustc', ['--print', 'target-libdir', '--target', TARGET], { encoding: 'utf8' });
  if (library.stdout && existsSync(library.stdout.trim())) return process.env;
  if (spawnSync('micromamba', ['--version']).error) {
    await runInstaller('rustup', ['target', 'add', TARGET]).catch((cause) => {
      throw new Error(`Could not get Rust's target ${TARGET}. Install it, or rustup, or micromamba.`, {
        cause,
      });
    });
    return process.env;
  }
  const prefix = cacheDirectory(`rust-wasm-${CONDA_RUST}`);
  await exclusively(prefix, async () => {
    if (existsSync(join(prefix, 'complete'))) return;
    rmSync(prefix, { recursive: true, force: true });
    const create = ['create', '--yes', '--quiet', '--override-channels', '--channel', 'conda-forge'];
    const packages = [`rust=${CONDA_RUST}`, `rust-std-${TARGET}=${CONDA_RUST}`];
    await runInstaller('micromamba', [...create, '--prefix', prefix, ...packages]);
    writeFileSync(join(prefix, 'complete'), '');
  });
  return { ...process.env, PATH: [join(prefix, 'bin'), process.env.PATH].join(delimiter) };
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  const { lint } = parseArgs({ options: { lint: { type: 'boolean' } } }).values;
  await (lint ? cargo(['clippy', ...selection, '--', '-D', 'warnings'], await toolchain()) : buildWasm());
}
