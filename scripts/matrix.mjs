// `npm run matrix [-- VERSION...]` runs the contract, and the tests of the pipelines and the stored format, on
// each version of MongoDB: standalone, as a replica set, and on two shards with chunks moving. It also crashes
// each version and stalls its journal, and tries the places that must be refused.

import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { WORKSPACE } from './workspace.mjs';

const versions = process.argv.length > 2 ? process.argv.slice(2) : ['5.0', '7.0', '8.0', '8.3'];
const cargoTest = ['cargo', 'test', ...WORKSPACE, '--no-fail-fast'];
const withoutServer = ['--skip', 'simulation::', '--skip', 'model_check::', '--skip', 'memory::'];
const nodeTests = ['faults/journal', 'cli/places'];

const commands = [
  [...cargoTest, '--lib', '--', ...withoutServer],
  [...cargoTest, '--test=main', '--', 'contract::', 'stored::', ...withoutServer],
  [...cargoTest, '--test=main', '--', '--ignored', 'contract::sharded'],
  [process.execPath, 'scripts/test.mjs', ...nodeTests],
  [process.execPath, 'scripts/test.mjs', '--checks', ...nodeTests],
];

const results = versions.map((version) => {
  console.log(`\nMongoDB ${version}`);
  const cwd = fileURLToPath(new URL('..', import.meta.url));
  const env = {
    RUST_TEST_THREADS: '4',
    ...process.env,
    MONGO_LOCKED_TEST_VERSION: version,
    MONGOD_BIN: undefined,
  };
  const outcomes = commands.map(([program = '', ...args]) =>
    spawnSync(program, args, { cwd, env, stdio: 'inherit' }),
  );
  return { version, passed: outcomes.every(({ status }) => status === 0) };
});

for (const { version, passed } of results) console.log(`MongoDB ${version}: ${passed ? 'passed' : 'FAILED'}`);
process.exitCode = results.every(({ passed }) => passed) ? 0 : 1;
