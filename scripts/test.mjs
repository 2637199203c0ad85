// `npm test` runs every Rust test and every *.test.mjs. `node scripts/test.mjs --checks` runs the slow
// *.check.mjs instead, and `--installs` the *.install.mjs, which build the last commit from source.
// Further arguments pick the Node files whose paths contain one of them.

import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { build } from './build.mjs';
import { findMongod } from './mongod.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const { values, positionals } = parseArgs({
  options: { checks: { type: 'boolean' }, installs: { type: 'boolean' } },
  allowPositionals: true,
});
const slowKind = (values.installs && 'install') || (values.checks && 'check');

/**
 * @param {string} directory
 * @returns {string[]}
 */
function filesIn(directory) {
  return readdirSync(join(root, directory), { withFileTypes: true }).flatMap((entry) => {
    const path = join(directory, entry.name);
    if (!entry.isDirectory()) return [path];
    return entry.name === 'node_modules' || entry.name === 'target' ? [] : filesIn(path);
  });
}

/**
 * @param {string} program
 * @param {string[]} args
 */
function passes(program, args) {
  // The tests mostly wait for leases and servers, so more of them than there are cores can run at once.
  const env = { RUST_TEST_THREADS: '8', ...process.env, MONGO_LOCKED_URI: undefined };
  return spawnSync(program, args, { cwd: root, env, stdio: 'inherit' }).status === 0;
}

await build({ debug: true, wasm: true });
await findMongod();

const files = ['npm', 'examples', 'tests']
  .flatMap(filesIn)
  .filter((file) => file.endsWith(`.${slowKind || 'test'}.mjs`))
  .filter((file) => positionals.length === 0 || positionals.some((part) => file.includes(part)));
if (files.length === 0) throw new Error(`No test file has ${positionals.join(' or ')} in its path.`);

const skipsRust = slowKind || positionals.length > 0;
const rust = skipsRust || passes('cargo', ['test', '--workspace', '--no-fail-fast']);
const concurrency = `--test-concurrency=${slowKind ? 1 : 2}`;
const node = passes(process.execPath, ['--test', '--test-reporter=spec', concurrency, ...files]);
if (!rust) console.error('Some Rust tests failed; see above.');
process.exitCode = rust && node ? 0 : 1;
