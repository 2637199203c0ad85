const { createLocks } = require('mongo-locked');
const { createTestStore } = require('mongo-locked/testing');

const runner = typeof jest === 'undefined' ? vi : jest;

test('a test store works under fake timers', async () => {
  runner.useFakeTimers();
  const store = createTestStore({ now: new Date(0) });
  const locks = createLocks(store.uri);
  const ticks = [];
  locks.schedule('job', { cron: '@hourly' }, (_, { tick }) => ticks.push(tick.getUTCHours()));
  const lease = await locks.acquire('x');
  const waiter = locks.acquire('x', { wait: '1 min' }).catch(({ code }) => code);

  await runner.advanceTimersByTimeAsync(86_400_000);
  expect([ticks, lease.isHeld]).toEqual([[], true]);
  await store.advance('2h');
  expect([ticks, lease.isHeld, await waiter]).toEqual([[1, 2], true, 'BUSY']);
  store.lose('x');
  expect(lease.isHeld).toBe(false);
  store.outage(true);
  await expect(locks.ping()).rejects.toMatchObject({ code: 'UNAVAILABLE' });
  await locks.close();
}, 60_000);
