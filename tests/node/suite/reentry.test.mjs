// Bodies that share a lease, and calls that inherit the context of a body without being part of it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { outside } from 'mongo-locked';
import { until } from '../../rig/index.mjs';
import { deferred } from '../../rig/until.mjs';
import { aborted, failureOf, twoClients } from './support.mjs';

const reentrant = { reentrant: true };

/** Starts a re-entrant body that lasts until `finish` is called. */
async function lingering(locks, name) {
  const [started, finished] = [deferred(), deferred()];
  const result = locks.withLock(name, reentrant, (lease) => started.resolve(lease) ?? finished.promise);
  return { lease: await started.promise, result, finish: finished.resolve };
}

test('the lock is kept until the last body that shares it ends', async (t) => {
  const [a, b] = await twoClients(t);
  let inner;
  const outer = a.withLock('x', async () => {
    const failing = a.withLock('x', reentrant, () => Promise.reject(new RangeError()));
    inner = [lingering(a, 'x'), lingering(a, 'x')];
    await failing;
  });
  await assert.rejects(outer, RangeError);
  for await (const { lease, result, finish } of inner) {
    assert.deepEqual([lease.isHeld, lease.signal.aborted, await b.tryAcquire('x')], [true, false, null]);
    finish('done');
    assert.equal(await result, 'done');
  }
  assert.equal(await b.getLockStatus('x'), 'available');
});

test('calls that share a lease take turns, and their own nested calls enter', async (t) => {
  const [a] = await twoClients(t);
  let count = 0;
  const increment = async () => {
    const read = count;
    await sleep(2);
    count = read + 1;
  };
  const tenTimes = (call) => Promise.all(Array.from({ length: 10 }, call));
  const ways = [
    () => a.withLock('x', reentrant, increment),
    () => a.withLock(['y', 'x'], reentrant, increment),
    () => a.withLock('x', reentrant, () => a.withLock('x', reentrant, increment)),
    () => a.withLock('x', { ...reentrant, shared: true }, () => a.withLock('x', reentrant, increment)),
    () => a.acquire('x', reentrant).then((lease) => increment().then(() => lease.release())),
  ];
  for (const add of ways) {
    count = 0;
    await a.withLock('x', () => tenTimes(add));
    assert.equal(count, 10, String(add));
  }
});

test('a body keeps its turn until the bodies that it started have ended', async (t) => {
  const [a] = await twoClients(t);
  await a.withLock('x', async () => {
    const { result, finish } = await a.withLock('x', reentrant, () => lingering(a, 'x'));
    assert.equal(await a.tryAcquire('x', reentrant), null);
    finish();
    await result;
    await a.withLock('x', { ...reentrant, wait: 0 }, () => {});
  });
});

test('a call that waits for its turn obeys its wait and its signal, and hears of a loss', async (t) => {
  const [a, b] = await twoClients(t);
  const outer = a.withLock('x', { ttl: '1500ms' }, async ({ token }) => {
    const first = await lingering(a, 'x');
    const next = (options) => a.withLock('x', { ...reentrant, ...options }, assert.fail);
    await assert.rejects(next({ wait: 20 }), { code: 'BUSY', lock: 'x' });
    await assert.rejects(next({ signal: AbortSignal.timeout(20) }), { name: 'TimeoutError' });
    const refused = assert.rejects(next(), { code: 'LOST', reason: 'revoked' });
    await b.revoke('x', { token });
    await refused;
    first.finish();
    await assert.rejects(first.result, { code: 'LOST' });
  });
  await assert.rejects(outer, { code: 'LOST', value: undefined });
  assert.equal(await b.getLockStatus('x'), 'available');
});

test('readers that share a shared lease run side by side', async (t) => {
  const [a] = await twoClients(t);
  const reader = { ...reentrant, shared: true, wait: 0 };
  const second = deferred();
  await a.withLock('x', reader, () =>
    Promise.all([a.withLock('x', reader, () => second.promise), a.withLock('x', reader, second.resolve)]),
  );
});

test('a thenable that a body returns, such as a Mongoose query, runs inside the body', async (t) => {
  const [a] = await twoClients(t);
  const hook = () => a.withLock('x', { ...reentrant, wait: 0 }, ({ token }) => token);
  // biome-ignore lint/suspicious/noThenProperty: it is meant to be a thenable
  const query = { then: (resolve, reject) => hook().then(resolve, reject) };
  let token;
  const body = (lease) => {
    token = lease.token;
    return query;
  };
  assert.equal(await a.withLock('x', body), token);
  assert.deepEqual(await a.once('x', { remember: '1h' }, body), { ran: true, value: token });
});

test('an early release by the outer body leaves the lock to the inner one', async (t) => {
  const [a, b] = await twoClients(t);
  await a.withLock('x', async (lease) => {
    const inner = await lingering(a, 'x');
    await lease.release();
    assert.deepEqual([lease.isHeld, inner.lease.isHeld, await b.tryAcquire('x')], [false, true, null]);
    inner.finish();
    await inner.result;
    assert.equal(await b.getLockStatus('x'), 'available');
  });
});

test('a body that outlives the outer one can be entered again, and hears of a loss', async (t) => {
  const [a, b] = await twoClients(t);
  const [started, outerEnded] = [deferred(), deferred()];
  let inner;
  await a.withLock('x', { ttl: '1500ms' }, () => {
    inner = a.withLock('x', reentrant, async ({ token, signal }) => {
      started.resolve();
      await outerEnded.promise;
      assert.equal(await a.withLock('x', reentrant, (lease) => lease.token), token);
      await b.revoke('x', { token });
      await aborted(signal);
    });
    return started.promise;
  });
  outerEnded.resolve();
  await assert.rejects(inner, { code: 'LOST', reason: 'revoked' });
});

test('the success of once is marked when the last body lets go', async (t) => {
  const [a, b] = await twoClients(t);
  const job = (locks, body) => locks.once('job', { remember: '1h' }, body);
  const { value: inner } = await job(a, () => lingering(a, 'job'));
  assert.deepEqual(await job(b, assert.fail), { ran: false, reason: 'busy' });
  inner.finish();
  await inner.result;
  assert.deepEqual(await job(b, assert.fail), { ran: false, reason: 'done' });
});

test('a re-entrant lease with no body is lost when the bodies end', async (t) => {
  const [a, b] = await twoClients(t);
  const [lease, signal] = await a.withLock('x', async () => {
    const lease = await a.acquire('x', reentrant);
    return [lease, lease.signal];
  });
  assert.deepEqual([lease.isHeld, await b.getLockStatus('x')], [false, 'available']);
  await until(() => signal.aborted);
  assert.equal(signal.reason.code, 'LOST');
  await assert.rejects(lease.release(), { code: 'LOST' });
});

test("a call that inherited a body's context is told so, and can queue like a stranger", async (t) => {
  const [a] = await twoClients(t);
  const token = (lease) => lease.token;
  const ways = [
    () => a.withLock('x', { reentrant: 'wait' }, token),
    () => a.once('x', { reentrant: 'wait', wait: 'forever', every: '1h' }, token).then(({ value }) => value),
    () => outside(() => a.withLock('x', reentrant, token)),
    () => outside(() => new Promise(setImmediate).then(() => a.withLock('x', token))),
  ];
  for (const call of ways) {
    let stranger;
    const first = await a.withLock('x', async (lease) => {
      const { code, message } = await failureOf(a.acquire('x'));
      assert.equal(code, 'REENTERED');
      assert.match(message, /inherited.*reentrant: 'wait'.*outside/);
      stranger = call();
      await until(async () => (await a.inspect('x')).waiters.length === 1);
      return lease.token;
    });
    assert.ok((await stranger) > first);
  }
  assert.throws(() => outside('not a function'), { code: 'INVALID_ARGUMENT' });
});

test('the body of a call that waited like a stranger inherits no other lock', async (t) => {
  const [a] = await twoClients(t);
  await a.withLock('y', () =>
    a.withLock('x', { reentrant: 'wait' }, async ({ token }) => {
      assert.equal(await a.withLock('x', reentrant, (lease) => lease.token), token);
      assert.equal(await a.tryAcquire('y', reentrant), null);
    }),
  );
});
