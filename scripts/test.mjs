// `npm test` runs the Rust tests and every *.test.mjs. `node scripts/test.mjs --checks` runs the slow *.check.mjs and the
// slow Rust tests instead, `--long` the *.long.mjs, for which CI has no time, and `--installs` the *.install.mjs, which
// build the last commit from source. Some Node files run in each of three ways, or only in the one that `--way` names.
// Further arguments pick the Node files whose paths contain one of them.

import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { WAYS } from '../tests/rig/ways.mjs';
import { build } from './build.mjs';
import { findMongod } from './mongod.mjs';
import { runPool } from './pool.mjs';
import { runInstaller } from './run-installer.mjs';
import { WORKSPACE } from './workspace.mjs';

/** @import { Lane, Task } from './pool.mjs' */

const root = fileURLToPath(new URL('..', import.meta.url));
const CARGO_TEST = ['test', ...WORKSPACE, '--no-fail-fast'];

/** The modules of Rust tests that have clocks of their own, and need nothing but the processor. */
const COMPUTING = ['simulation::', 'model_check::'];

/**
 * For each ending of a file's name: how many tasks run at once, how long a file may take, and the Rust tests that go with it.
 * Tests mostly wait for leases and servers, so more of them than there are cores can run at once.
 */
const KINDS = {
  test: {
    width: Math.max(3, availableParallelism()),
    minutes: 8,
    rust: [
      cargoTest('heavy', ['--tests', '--', ...COMPUTING.flatMap((module) => ['--skip', module])]),
      cargoTest('heavy', ['--doc']),
      cargoTest('idle', ['--tests', '--', ...COMPUTING]),
    ],
  },
  check: {
    width: 2,
    minutes: 15,
    rust: [
      cargoTest('alone', ['--test=main', '--', '--ignored', 'contract::sharded']),
      cargoTest('idle', ['--tests', '--', '--nocapture', 'simulation::chance'], { SEEDS: '300' }),
    ],
  },
  long: { width: 1, minutes: 60, rust: [] },
  install: { width: 1, minutes: 90, rust: [] },
};

/**
 * @param {Lane} lane
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} [env]
 * @returns {Task}
 */
function cargoTest(lane, args, env) {
  const command = ['cargo', ...CARGO_TEST, ...args];
  return { name: command.join(' '), command, env, minutes: 20, lane };
}

/**
 * @param {string} file
 * @returns {Lane}
 */
function laneOf(file) {
  // The first starts all of its tests at once, with timeouts of two seconds. The second has a TTL of eight round trips, and
  // a server that must wait for the processor makes the round trip longer.
  if (/faults.(link|load)\.test/.test(file)) return 'alone';
  const isHeavy = /(faults.(batches|tickets)|suite.(life|memory))\.test|(next|package)\.check/.test(file);
  return isHeavy ? 'heavy' : 'shared';
}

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
 * @param {string} file
 * @param {string} way
 */
function runsIn(file, way) {
  if (way === 'native') return true;
  if (!/node.suite.|faults.(link|late|outage|failover)\.test/.test(file)) return false;
  // WebAssembly has a binding and a runtime of its own, which even the memory store goes through.
  // The one file left out measures JavaScript's heap, and current-node.long.mjs runs it.
  if (way === 'wasm') return !file.endsWith('memory.test.mjs');
  // The application's own client has parsed its URI, and owns its sockets.
  if (/(dropped|oversize|tls|uris)\.test/.test(file)) return false;
  // Only a connection to a server goes over that client. A file that makes none would repeat its native run.
  return /\b(standalone|replicaSet|sharded|way)\b|mongodb:\/\//.test(readFileSync(join(root, file), 'utf8'));
}

const { values, positionals } = parseArgs({
  options: {
    checks: { type: 'boolean' },
    long: { type: 'boolean' },
    installs: { type: 'boolean' },
    way: { type: 'string' },
  },
  allowPositionals: true,
});
const kind =
  (values.installs && 'install') || (values.long && 'long') || (values.checks && 'check') || 'test';
const { width, minutes, rust } = KINDS[kind];

const ways = Object.entries(WAYS).filter(([name]) => (values.way ?? name) === name);
if (ways.length === 0) throw new Error(`--way must be one of ${Object.keys(WAYS).join(', ')}.`);

const files = ['tests', 'examples', 'bench']
  .flatMap(filesIn)
  .filter((file) => file.endsWith(`.${kind}.mjs`))
  .filter((file) => positionals.length === 0 || positionals.some((part) => file.includes(part)));
if (files.length === 0) throw new Error(`No test file has ${positionals.join(' or ')} in its path.`);

const rustTasks = positionals.length > 0 || values.way ? [] : rust;
const nodeTasks = ways.flatMap(([way, env]) =>
  files
    .filter((file) => runsIn(file, way))
    .map((file) => ({
      name: way === 'native' ? file : `${file} --way ${way}`,
      command: [process.execPath, '--test-reporter=spec', file],
      env,
      minutes,
      lane: laneOf(file),
    })),
);

// In any other zone, many a test's cron expression would need a zone of its own.
process.env.TZ = 'UTC';
process.env.RUST_TEST_THREADS ??= '8';
delete process.env.MONGO_LOCKED_URI;

// Everything is compiled first, so that the compiler does not take the processor from tests with short leases.
await build({ debug: true, wasm: true });
if (rustTasks.length > 0) await runInstaller('cargo', [...CARGO_TEST, '--no-run'], { cwd: root });
await findMongod();

const tasks = [...rustTasks, ...nodeTasks];
const failures = await runPool(tasks, width);
console.log(`\n${tasks.length - failures.length} of ${tasks.length} passed`);
for (const name of failures) console.error(`FAILED: ${name}`);
process.exitCode = failures.length === 0 ? 0 : 1;
