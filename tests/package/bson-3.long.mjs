// The core builds its commands with whichever `bson` the application's driver has. This compiles the driver again.

import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('../..', import.meta.url));

test('the contract, the fences and the stored formats hold with bson 3', () => {
  const tests = ['--test=main', '--', 'contract::', 'fence::', 'stored::'];
  const args = ['test', '--package=mongo-locked-tests', '--features=mongodb/bson-3', ...tests];
  // Apart, since cargo also builds the workers that the other tests start.
  const env = { RUST_TEST_THREADS: '8', ...process.env, CARGO_TARGET_DIR: 'target/bson-3' };
  execFileSync('cargo', args, { cwd: root, env, stdio: 'inherit' });
});
