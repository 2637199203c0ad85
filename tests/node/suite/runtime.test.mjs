// Which form of the addon runs, and the clock of the WebAssembly one.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { reportsOf } from './support.mjs';

const main = async ({ connect, report }) => {
  process.on('warning', ({ name }) => report(name));
  for (let round = 0; round < 2; round++) {
    report(
      await connect('memory://').then(
        (locks) => locks.withLock('x', () => locks.runtime),
        ({ code }) => code,
      ),
    );
  }
};

for (const [given, isBroken, expected] of [
  ['', false, ['native', 'native']],
  [' WASM\r', false, ['wasm', 'wasm']],
  ['', true, ['MongoLockedWarning', 'wasm', 'wasm']],
  ['wasm', true, ['wasm', 'wasm']],
  ['native', true, ['INCOMPATIBLE', 'INCOMPATIBLE']],
  ['browser', false, ['INVALID_ARGUMENT', 'INVALID_ARGUMENT']],
]) {
  test(`MONGO_LOCKED_RUNTIME=${JSON.stringify(given)}, where the addon ${isBroken ? 'cannot load' : 'loads'}`, async () => {
    const flags = ['--no-warnings', ...(isBroken ? ['--no-addons'] : [])];
    assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_RUNTIME: given }, flags }), expected);
  });
}

test('in WebAssembly, a suspend counts against a lease and a step of the wall clock does not', async () => {
  const reports = await reportsOf(
    async ({ connect, report }) => {
      const os = (await import('node:os')).default;
      const [uptime, now] = [os.uptime, Date.now];
      const lease = await (await connect('memory://')).acquire('x', { ttl: '10 min' });
      Date.now = () => now() + 3_600_000;
      report(lease.isHeld);
      // After an hour's suspend, Linux has added it to these two clocks and to no other.
      Date.now = () => now() + 7_200_000;
      os.uptime = () => uptime() + 3600;
      report(lease.isHeld);
    },
    { env: { MONGO_LOCKED_RUNTIME: 'wasm' } },
  );
  assert.deepEqual(reports, [true, process.platform !== 'linux']);
});

test('a loop of calls on memory:// lets timers fire', async () => {
  const reports = await reportsOf(async ({ connect, report }) => {
    const [locks, timer] = [await connect('memory://'), AbortSignal.timeout(50)];
    while (!timer.aborted) await locks.withLock('x', () => {});
    report('ended');
  });
  assert.deepEqual(reports, ['ended']);
});
