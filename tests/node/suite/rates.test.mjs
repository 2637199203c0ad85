// What JavaScript adds to rates. The contract suite has the rest.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { standalone } from '../../rig/index.mjs';
import { blockEventLoop, failureOf, inTestStore, refused, reportsOf, twoClients } from './support.mjs';

test('the callers of two clients go in order of arrival, by the clock of the store', async (t) => {
  const { store, client } = inTestStore(t);
  const [a, b, gone] = [client(), client(), []];
  for (const [index, locks] of [a, a, b, a].entries()) {
    locks.throttle('x', { rate: '1 per minute' }).then(() => gone.push(index));
    await store.advance(0);
  }
  assert.deepEqual(gone, [0]);
  await store.advance('119s');
  assert.deepEqual(gone, [0, 1]);
  const { code, lock, retryAfter } = await failureOf(b.throttle('x', { rate: '1/min', wait: '2 min' }));
  assert.deepEqual({ code, lock, retryAfter }, { code: 'BUSY', lock: 'x', retryAfter: 121_000 });

  await b.backOff('x', '1h');
  await store.advance('59 min');
  assert.deepEqual(gone, [0, 1]);
  await store.advance('2 min');
  assert.deepEqual(gone.sort(), [0, 1, 2, 3]);
});

test('a signal cancels a caller, whose slot goes to the next, and an outage fails one', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, cancel, rate] = [client(), new AbortController(), '1/h'];
  await locks.throttle('x', { rate });
  const cancelled = failureOf(locks.withLock('x', { rate, signal: cancel.signal }, assert.fail));
  await store.advance('1s');
  const [next, last] = [locks.throttle('x', { rate }), failureOf(locks.throttle('x', { rate }))];
  cancel.abort('enough');
  assert.equal(await cancelled, 'enough');
  await store.advance('1h');
  await next;
  assert.equal(await locks.getLockStatus('x'), 'available');
  store.outage(true);
  await store.advance('1h');
  assert.equal((await last).code, 'UNAVAILABLE');
});

const ways = {
  throttle: async (locks, options, start) => {
    await locks.throttle('x', options);
    start();
  },
  withLock: (locks, options, start) => locks.withLock('x', { ...options, limit: 20 }, start),
  acquire: async (locks, options, start) => {
    const lease = await locks.acquire('x', { ...options, limit: 20 });
    start();
    await lease.release();
  },
};

for (const [name, call] of Object.entries(ways)) {
  test(`callers of ${name} whose event loop was blocked send no burst`, async (t) => {
    const [[locks], starts] = [await twoClients(t), []];
    const start = () => starts.push(performance.now()) === 1 && setImmediate(blockEventLoop, 800);
    await Promise.all(Array.from({ length: 8 }, () => call(locks, { rate: '2/200ms' }, start)));
    for (const [index, at] of starts.slice(3).entries()) assert(at - starts[index] >= 200, String(starts));
  });
}

test('callers get through an event loop whose every turn outlasts a slot', {
  timeout: 120_000,
}, async (t) => {
  const server = await standalone();
  const [[locks], starts] = [await twoClients(t, server.uri()), []];
  const blocking = setInterval(blockEventLoop, 0, 60);
  t.after(() => clearInterval(blocking) ?? server.stop());
  const call = () => ways.throttle(locks, { rate: '50/s' }, () => starts.push(performance.now()));
  for (let round = 0; round < 3; round++) await call();
  await Promise.all(Array.from({ length: 60 }, call));
  for (const [index, at] of starts.slice(51).entries()) assert(at - starts[index] >= 1000, String(starts));
});

test('a bad rate or option is refused, with its cause', async (t) => {
  const [locks] = await twoClients(t);
  const refusals = [
    [undefined, /throttle needs rate/],
    [{ rate: 100 }, /rate must be text such as '100\/min', not 100/],
    [{ rate: '100' }, /rate "100" cannot be read; write it like 100\/min/],
    [{ rate: '0/s' }, /must count a whole number from 1/],
    [{ rate: '10/s', weight: 11 }, /which is 10, not 11/],
    [{ rate: '10/s', burst: 0 }, /burst must be 1 to/],
    [{ rate: '10/s', ttl: '1s' }, /unknown option "ttl"/],
  ];
  for (const [options, message] of refusals)
    await assert.rejects(locks.throttle('x', options), refused(message));
  await assert.rejects(locks.withLock(['x', 'y'], { rate: '1/s' }, assert.fail), refused(/one name/));
  await assert.rejects(locks.backOff('x', 30), refused(/30 looks like seconds/));
});

test('a caller keeps its program alive, which then exits by itself', async () => {
  const main = async ({ throttle, backOff, report }) => {
    await backOff('x', '300ms');
    throttle('x', { rate: '5/s' }).then(() => report('gone'));
  };
  assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } }), ['gone']);
});
