// A program written against the release keeps working, so the release's own tests run here, unchanged, on this build.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { findMongod } from '../../scripts/mongod.mjs';
import { clearAway, layOut, program, RUST_SUITES, release, target, workspace } from './released-tests.mjs';

/** Each must fail, with a report that matches, and no other test may. */
const EXPECTED_FAILURES = {
  // These two pin a whole listing, which has grown. released.check.mjs shows that it has lost nothing.
  'npm/test/surface.test.mjs': { 'the public surface is the one in surface.txt': /\+ +'createLocks/ },
  'crates/mongo-locked-cli/tests/usage.rs': { the_help_is_as_listed: /UPDATE_LISTINGS=1/ },
  // This pins the list of a LockInfo's fields, which has grown too.
  'npm/test/locks.test.mjs': { 'inspect shows holders and waiters': /\+ +queued: 0\n/ },
  // The release refused `Date.now() + 60_000` as an `expireAt`, which was a fault.
  'npm/test/arguments.test.mjs': {
    'a likely mistake gets a message that says what to write': /Missing expected rejection/,
  },
};

const env = {
  RUST_TEST_THREADS: '8',
  ...process.env,
  MONGOD_BIN: await findMongod(),
  // The tests would otherwise write their listings, or report to the runner of this file.
  UPDATE_LISTINGS: undefined,
  UPDATE_SURFACE: undefined,
  NODE_TEST_CONTEXT: undefined,
  CARGO_TARGET_DIR: undefined,
};

await layOut();
after(clearAway);

// The tests of the command line need the release's worker too.
before(() => {
  const { status, stderr } = cargo('test', '--no-run', '--test=released-*');
  assert.equal(status, 0, stderr);
});

for (const file of ['npm', 'npm/test', 'tests/cli'].flatMap(testFilesIn)) {
  test(file, (t) => judge(t, file, runNode(file)));
}

for (const [suite, file] of Object.entries(RUST_SUITES)) {
  test(file, (t) => judge(t, file, runRust(suite)));
}

function judge(t, file, { passes, failures, output }) {
  const expected = EXPECTED_FAILURES[file] ?? {};
  t.diagnostic(`${passes} pass, ${failures.size} fail`);
  assert.ok(passes + failures.size > 0, `No test has run:\n${output}`);
  const reports = [...failures].map(([name, report]) => `${name}\n${report}`).join('\n');
  assert.deepEqual([...failures.keys()].sort(), Object.keys(expected).sort(), reports || undefined);
  for (const [name, report] of failures) assert.match(report, expected[name]);
}

function testFilesIn(directory) {
  const files = readdirSync(join(release, directory)).filter((file) => file.endsWith('.test.mjs'));
  return files.map((file) => `${directory}/${file}`);
}

function runNode(file) {
  const { stdout, stderr } = run(process.execPath, ['--test', '--test-reporter=tap', file], release, env);
  // A suite fails with any test in it, which says nothing new.
  const failures = [...stdout.matchAll(/^( *)not ok \d+ - (.*)\n([\s\S]*?)^\1 {2}\.\.\.$/gm)]
    .map(([, , name, report]) => [name, report])
    .filter(([, report]) => !report.includes("failureType: 'subtestsFailed'"));
  const passes = Number(stdout.match(/^# pass (\d+)$/m)?.[1]);
  return { passes, failures: new Map(failures), output: stdout + stderr };
}

function runRust(suite) {
  const { stdout, stderr } = cargo('test', `--test=released-${suite}`);
  const failures = [...stdout.matchAll(/^---- (\S+) stdout ----\n([\s\S]*?)(?=^---- |^failures:$)/gm)].map(
    ([, name, report]) => [name, report],
  );
  const passes = Number(stdout.match(/^test result: \w+\. (\d+) passed/m)?.[1]);
  return { passes, failures: new Map(failures), output: stdout + stderr };
}

function cargo(command, ...args) {
  // Cargo names the program only to the tests of the package that builds it.
  const paths = { CARGO_TARGET_DIR: target, 'CARGO_BIN_EXE_mongo-locked': program };
  return run('cargo', [command, '--workspace', ...args], workspace, { ...env, ...paths });
}

function run(file, args, cwd, env) {
  return spawnSync(file, args, { cwd, env, encoding: 'utf8', maxBuffer: 2 ** 26 });
}
