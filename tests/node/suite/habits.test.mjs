// How the package fits in with signals, contexts, stacks, the event loop and the two module systems.

import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import * as imported from 'mongo-locked';
import { until } from '../../rig/index.mjs';
import { aborted, blockEventLoop, failureOf, twoClients } from './support.mjs';

const isIdle = async (locks, name) => {
  const { holders, waiters } = await locks.inspect(name);
  return holders.length + waiters.length === 0;
};

test('a signal cancels the wait with its reason, and leaves a granted lease alone', async (t) => {
  const [a, b] = await twoClients(t);
  const controller = new AbortController();
  const { signal } = controller;
  const lease = await a.acquire('x', { signal });
  const waits = () =>
    [
      b.acquire('x', { signal }),
      b.withLock(['w', 'x'], { signal }, assert.fail),
      b.once('x', { signal, every: '1h', wait: 'forever' }, assert.fail),
    ].map(failureOf);
  const waiting = waits();
  await until(async () => (await a.inspect('x')).waiters.length > 0);
  controller.abort(Symbol('reason'));
  for (const reason of await Promise.all([...waiting, ...waits()])) assert.equal(reason, signal.reason);
  await until(async () => (await a.inspect('x')).waiters.length === 0 && (await isIdle(a, 'w')));
  assert.deepEqual([lease.isHeld, lease.signal.aborted], [true, false]);
});

test('a grant that races the abort is released', async (t) => {
  const [a] = await twoClients(t);
  // Aborts before the engine has the call, with the grant in the mailbox, and with it already delivered.
  for (const delay of [() => {}, () => blockEventLoop(50), () => a.inspect('other')]) {
    const controller = new AbortController();
    const outcomes = ['x', 'y'].map((name) => a.acquire(name, { ttl: '1h', signal: controller.signal }));
    const settled = Promise.allSettled(outcomes);
    await delay();
    controller.abort();
    for (const { value } of await settled) await value?.release();
    await until(async () => (await isIdle(a, 'x')) && (await isIdle(a, 'y')));
  }
});

test('one signal serves a thousand calls, leaks nothing and keeps its onabort', async (t) => {
  const [a] = await twoClients(t);
  const warn = t.mock.method(process, 'emitWarning');
  const controller = new AbortController();
  const { signal } = controller;
  const onabort = t.mock.fn();
  signal.onabort = onabort;
  await Promise.all(Array.from({ length: 1000 }, (_, n) => a.withLock(`x${n % 50}`, { signal }, () => {})));
  assert.equal(getEventListeners(signal, 'abort').length, 1);
  assert.equal(signal.onabort, onabort);
  controller.abort();
  assert.deepEqual([onabort.mock.callCount(), warn.mock.callCount()], [1, 0]);
});

test('calls reach the queue in the order that they were made', async (t) => {
  const [a] = await twoClients(t);
  const order = [];
  await Promise.all(Array.from({ length: 200 }, (_, n) => a.withLock('x', () => order.push(n))));
  assert.deepEqual(order, [...Array(200).keys()]);
  const lease = await a.acquire('x');
  const [before, , afterwards] = await Promise.all([a.tryAcquire('x'), lease.release(), a.tryAcquire('x')]);
  assert.deepEqual([before, afterwards.isHeld], [null, true]);
});

test("a body sees its own caller's AsyncLocalStorage", async (t) => {
  const [a] = await twoClients(t);
  const storage = new AsyncLocalStorage();
  const body = () => nextTurn().then(() => storage.getStore());
  const seen = await Promise.all([1, 2, 3].map((n) => storage.run(n, () => a.withLock('x', body))));
  assert.deepEqual(seen, [1, 2, 3]);
});

test("errors carry the caller's stack", async (t) => {
  const [a, b] = await twoClients(t);
  const lease = await a.acquire('x');
  await b.revoke('x', { token: lease.token, now: true });
  const blocker = await b.acquire('x');
  for (const attempt of [
    () => imported.acquire('x', { wait: 0 }),
    () => a.withLock('x', { wait: 0 }, assert.fail),
    () => a.withLock('y', ({ token }) => b.revoke('y', { token, now: true })),
    () => a.inspect(''),
    () => a.acquire(5),
    () => lease.release(),
    () => imported.connect('nonsense'),
  ]) {
    const theCaller = async () => await attempt();
    assert.match((await failureOf(theCaller())).stack, /^LockError: .*theCaller/s, String(attempt));
  }
  await blocker.release();
});

test('a loss shows at once, before the event loop has turned', async (t) => {
  const [a] = await twoClients(t);
  const lease = await a.acquire('x', { maxHold: '1s' });
  assert.equal(lease.signal.aborted, false);
  blockEventLoop(1100);
  assert.deepEqual([lease.isHeld, lease.signal.reason.reason], [false, 'maxHold']);
});

test('a body does not start on a lease that ended while the event loop was blocked', async (t) => {
  const [a] = await twoClients(t);
  const attempts = [a.withLock('x', { maxHold: '500ms' }, assert.fail), a.acquire('y', { maxHold: '500ms' })];
  // In WebAssembly, the engine makes its grants when the present JavaScript has ended.
  await null;
  blockEventLoop(2500);
  for (const error of await Promise.all(attempts.map(failureOf))) {
    assert.deepEqual([error.code, 'value' in error], ['LOST', false]);
  }
});

test('a lease can still say what became of it after the last client has closed', async (t) => {
  const [a, b] = await twoClients(t);
  const [watched, unwatched] = [await a.acquire('x'), await a.acquire('y')];
  const signalled = aborted(watched.signal);
  await Promise.all([a.close(), b.close()]);
  assert.deepEqual([(await signalled).code, unwatched.signal.reason.code], ['CLOSED', 'CLOSED']);
  await assert.rejects(unwatched.release(), { code: 'LOST', reason: 'closed' });
});

test('import and require share one default client and one LockError', async (t) => {
  const required = createRequire(import.meta.url)('mongo-locked');
  const named = { ...imported };
  for (const [name, value] of Object.entries(required)) assert.equal(named[name], value, name);
  await twoClients(t);
  assert.equal(await imported.withLock('x', () => required.getLockStatus('x')), 'locked by a');
});
