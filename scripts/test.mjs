// `npm test` runs every Rust test and every *.test.mjs. `node scripts/test.mjs --checks` runs the slow *.check.mjs instead,
// `--long` the *.long.mjs, for which CI has no time, and `--installs` the *.install.mjs, which build the last commit from source.
// The Node suite and the link faults run in each of three ways, or only in the one that `--way` names.
// Further arguments pick the Node files whose paths contain one of them.

import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { WAYS } from '../tests/rig/ways.mjs';
import { build } from './build.mjs';
import { findMongod } from './mongod.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const { values, positionals } = parseArgs({
  options: {
    checks: { type: 'boolean' },
    long: { type: 'boolean' },
    installs: { type: 'boolean' },
    way: { type: 'string' },
  },
  allowPositionals: true,
});
const slowKind = (values.installs && 'install') || (values.long && 'long') || (values.checks && 'check');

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
 * @param {NodeJS.ProcessEnv} [way]
 */
function passes(program, args, way) {
  // The tests mostly wait for leases and servers, so more of them than there are cores can run at once.
  const env = { RUST_TEST_THREADS: '8', ...process.env, ...way, MONGO_LOCKED_URI: undefined };
  return spawnSync(program, args, { cwd: root, env, stdio: 'inherit' }).status === 0;
}

/**
 * @param {string} file
 * @param {string} way
 */
function runsIn(file, way) {
  if (way === 'native') return true;
  // The application's own client has parsed its URI, and owns its sockets.
  const isAboutUris = /(dropped|oversize|tls|uris)\.test/.test(file);
  return (
    /node.suite.|faults.(link|late|outage|failover)\.test/.test(file) && !(way === 'client' && isAboutUris)
  );
}

const ways = Object.entries(WAYS).filter(([name]) => (values.way ?? name) === name);
if (ways.length === 0) throw new Error(`--way must be one of ${Object.keys(WAYS).join(', ')}.`);

// In any other zone, many a test's cron expression would need a zone of its own.
process.env.TZ = 'UTC';

await build({ debug: true, wasm: true });
await findMongod();

const files = ['tests', 'examples', 'bench']
  .flatMap(filesIn)
  .filter((file) => file.endsWith(`.${slowKind || 'test'}.mjs`))
  .filter((file) => positionals.length === 0 || positionals.some((part) => file.includes(part)));
if (files.length === 0) throw new Error(`No test file has ${positionals.join(' or ')} in its path.`);

const skipsRust = slowKind || positionals.length > 0 || values.way;
const rust = skipsRust || passes('cargo', ['test', '--workspace', '--no-fail-fast']);
const concurrency = `--test-concurrency=${slowKind ? 1 : 2}`;
const failures = ways.filter(([name, env]) => {
  const chosen = files.filter((file) => runsIn(file, name));
  if (chosen.length === 0) return false;
  console.log(`\nThe Node tests, in the way named ${name}`);
  return !passes(process.execPath, ['--test', '--test-reporter=spec', concurrency, ...chosen], env);
});
if (!rust) console.error('Some Rust tests failed; see above.');
for (const [name] of failures) console.error(`Some Node tests failed with --way ${name}; see above.`);
process.exitCode = rust && failures.length === 0 ? 0 : 1;
