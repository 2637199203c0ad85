// Bodies that share a lease, and calls that inherit the context of a body without being part of it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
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
    inner = [await lingering(a, 'x'), await lingering(a, 'x')];
    await a.withLock('x', reentrant, () => Promise.reject(new RangeError()));
  });
  await assert.rejects(outer, RangeError);
  for (const { lease, result, finish } of inner) {
    assert.deepEqual([lease.isHeld, lease.signal.aborted, await b.tryAcquire('x')], [true, false, null]);
    finish('done');
    assert.equal(await result, 'done');
  }
  assert.equal(await b.getLockStatus('x'), 'available');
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
  const job = (locks, body) => locks.once('job', { every: '1h' }, body);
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
