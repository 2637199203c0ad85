// `npm run test:long [-- PART...]` runs everything that CI leaves out, which takes hours. A part that fails does not stop the rest.

import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

/** @type {Record<string, { command: string, env?: NodeJS.ProcessEnv }>} */
const PARTS = {
  scenarios: { command: 'node scripts/test.mjs --long' },
  installs: { command: 'node scripts/test.mjs --installs' },
  matrix: { command: 'node scripts/matrix.mjs' },
  planted: { command: 'node tests/chaos/planted.mjs' },
  chaos: { command: 'node tests/chaos/main.mjs --optimized --duration 20m' },
  'chaos-standalone': {
    command: 'node tests/chaos/main.mjs --optimized --duration 20m --topology standalone',
  },
  simulation: {
    command: 'cargo test --release --workspace --lib simulation::chance -- --nocapture',
    env: { SEEDS: '197000' },
  },
  model: {
    command: 'cargo test --release -p mongo-locked-model -- --include-ignored --nocapture --test-threads=1',
  },
};

const names = process.argv.slice(2);
if (!names.every((name) => Object.hasOwn(PARTS, name))) {
  console.error(`Usage: npm run test:long -- [${Object.keys(PARTS).join('] [')}]`);
  process.exit(2);
}

const cwd = fileURLToPath(new URL('..', import.meta.url));
const results = Object.entries(PARTS)
  .filter(([name]) => names.length === 0 || names.includes(name))
  .map(([name, { command, env }]) => {
    console.log(`\n== ${name}: ${command}`);
    const started = performance.now();
    const { status } = spawnSync(command, {
      shell: true,
      cwd,
      env: { ...process.env, ...env },
      stdio: 'inherit',
    });
    return { name, passed: status === 0, minutes: Math.round((performance.now() - started) / 60_000) };
  });

console.log();
for (const { name, passed, minutes } of results) {
  console.log(`${name}: ${passed ? 'passed' : 'FAILED'} after ${minutes} min`);
}
process.exitCode = results.every(({ passed }) => passed) ? 0 : 1;
