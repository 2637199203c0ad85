import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { spawnChild, until } from '../../tests/rig/index.mjs';

const PATIENCE = { timeout: 120_000 };

/** Gives the demo once a worker holds the lock, with the processes that it has started by then. */
async function startDemo(t, uri) {
  const main = fileURLToPath(new URL('main.mjs', import.meta.url));
  const demo = spawnChild(process.execPath, [main, '--no-build'], { env: { MONGO_LOCKED_URI: uri } });
  t.after(() => demo.kill());
  await demo.next(({ text }) => text?.includes('waiting'), PATIENCE);
  const children = processes().filter(({ parent }) => parent === demo.pid);
  assert.ok(children.length >= 4);
  const noneLeft = () =>
    until(() => !processes().some(({ pid }) => children.some((child) => child.pid === pid)));
  return { demo, noneLeft, output: () => demo.events.map(({ text }) => text).join('\n') };
}

function processes() {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid=,stat='], { encoding: 'utf8' }).trim().split('\n');
  return rows
    .map((row) => row.trim().split(/\s+/))
    .filter(([, , state]) => !state.startsWith('Z'))
    .map(([pid, parent]) => ({ pid: Number(pid), parent: Number(parent) }));
}

describe('the demo', { concurrency: true }, () => {
  test('loses no update under the lock, though a holder is killed', async (t) => {
    const { demo, noneLeft, output } = await startDemo(t);
    assert.equal((await demo.exit(PATIENCE)).code, 0);
    assert.match(output(), /is killed while it holds the lock[\s\S]*the next holder is told/);
    assert.match(output(), /With the lock .* 20 of 20, no update lost/);
    assert.match(output(), /With no lock .* \d+ of 20, \d+ lost/);
    await noneLeft();
  });

  test('fails if an update is lost, as it is when each worker has a store of its own', async (t) => {
    const { demo, output } = await startDemo(t, 'memory://');
    assert.equal((await demo.exit(PATIENCE)).code, 1);
    assert.match(output(), /With the lock .* \d+ lost/);
  });

  test('leaves no process behind on Ctrl-C', async (t) => {
    const { demo, noneLeft } = await startDemo(t);
    assert.equal((await demo.kill('SIGINT')).signal, 'SIGINT');
    await noneLeft();
  });
});
