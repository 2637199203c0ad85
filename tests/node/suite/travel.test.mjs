// What JavaScript adds to detached, fixed and weighted leases. The contract suite has the rest.

import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { test } from 'node:test';
import { outside } from 'mongo-locked';
import { until } from '../../rig/index.mjs';
import { blockEventLoop, inSeconds, twoClients } from './support.mjs';

const holders = async (locks) => (await locks.inspect('x')).holders;

test('a detached lease is not held and not lost, and disposing of it does nothing', async (t) => {
  const [a, b] = await twoClients(t);
  const lease = await a.acquire('x');
  const { signal } = lease;
  await assert.rejects(lease.detach({ ttl: '1 year of Sundays' }), { code: 'INVALID_ARGUMENT' });
  await assert.rejects(lease.detach({ ttl: '1ms' }), { code: 'INVALID_ARGUMENT' });
  assert.equal(lease.isHeld, true);

  const [handle, again] = await Promise.all([lease.detach({ ttl: '1h' }), lease.detach()]);
  await lease.release();
  await lease[Symbol.asyncDispose]();
  assert.deepEqual(
    [again, lease.isHeld, signal.aborted, (await holders(b))[0].detached],
    [handle, false, false, true],
  );

  assert.equal(await b.resume(handle, (resumed) => resumed.detach()), handle);
  const last = await b.resume(handle, { ttl: '5s' });
  assert.equal(last.token, lease.token);
  await last.release();
  await assert.rejects(last.detach(), { code: 'LOST' });
  await assert.rejects(b.resume(handle), { code: 'LOST', lock: 'x' });
  await assert.rejects(b.resume(undefined), { code: 'INVALID_ARGUMENT' });
});

test('a body that resumes its own lease is told so, and does not wait for itself', async (t) => {
  const [a] = await twoClients(t);
  const stale = await a.withLock('x', (lease) => lease.detach());
  await a.resume(stale, () => {});
  const handle = await a.withLock('x', (lease) => lease.detach());
  await a.resume(handle, async (lease) => {
    await assert.rejects(a.resume(handle, { wait: '2s' }), { code: 'REENTERED', lock: 'x' });
    await assert.rejects(
      outside(() => a.resume(handle)),
      { code: 'BUSY' },
    );
    await assert.rejects(a.resume(stale), { code: 'LOST' });
    await a.resume(await lease.detach(), () => {});
  });
});

test('the handle of an expired lease gets a message about its ttl', async (t) => {
  const [a] = await twoClients(t);
  const handle = await a.withLock('x', (lease) => lease.detach({ ttl: '100ms' }));
  await until(async () => (await a.getLockStatus('x')) === 'available');
  await assert.rejects(a.resume(handle), { code: 'LOST', message: /detached lease ends when its ttl/ });
});

test('a call that is aborted as it succeeds is undone', async (t) => {
  const [a, b] = await twoClients(t);
  const abortLate = (start) => {
    const controller = new AbortController();
    const call = start(controller.signal);
    blockEventLoop(200);
    controller.abort('gone');
    return assert.rejects(call, (reason) => reason === 'gone');
  };
  await abortLate((signal) => a.acquireLock('x', '1h', 'job', { signal }));
  await until(async () => (await holders(b)).length === 0);

  const handle = await a.withLock('x', (lease) => lease.detach({ ttl: '1h' }));
  for (const body of [undefined, assert.fail]) {
    await abortLate((signal) => b.resume(handle, { signal }, body));
    await until(async () => (await holders(b))[0].detached);
  }
  assert.ok((await holders(b))[0].expiresAt > inSeconds(3000));
});

test('a resumption that its client’s closing refuses leaves the lease detached', async (t) => {
  for (const body of [undefined, assert.fail]) {
    const [a, b] = await twoClients(t);
    const handle = await a.withLock('x', (lease) => lease.detach({ ttl: '1h' }));
    const call = b.resume(handle, body);
    blockEventLoop(200);
    const closed = b.close();
    blockEventLoop(200);
    await Promise.all([assert.rejects(call, { code: 'CLOSED' }), closed]);
    await (await a.resume(handle, { wait: '20s' })).release();
  }
});

test('acquireLock waits, and a date stays the end of its lease and of its wait', async (t) => {
  const [a, b] = await twoClients(t);
  const lease = await a.acquire('x');
  assert.equal(await b.acquireLock('x', inSeconds(0.5), 'job', { wait: 'forever' }), false);

  const end = inSeconds(3600);
  const waiting = b.acquireLock('x', end, 'job', { wait: Infinity });
  await until(async () =>
    (await a.inspect('x')).waiters.some(({ renewedAt }) => end - renewedAt < 3_598_500),
  );
  await lease.release();
  assert.equal(await waiting, true);
  assert.ok(Math.abs((await holders(a))[0].expiresAt - end) < 1000);
});

test('a weighted lease is one lease to telemetry', async (t) => {
  const [a] = await twoClients(t);
  const tokens = [];
  const listener = ({ lock, token }) => lock === 'weighted' && tokens.push(token);
  for (const event of ['acquired', 'released']) {
    subscribe(`mongo-locked:${event}`, listener);
    t.after(() => unsubscribe(`mongo-locked:${event}`, listener));
  }
  const token = await a.withLock('weighted', { limit: 5, weight: 3 }, (lease) => lease.token);
  assert.deepEqual(tokens, [token, token]);
  await assert.rejects(a.acquire('weighted', { limit: 5, weight: 6 }), { code: 'INVALID_ARGUMENT' });
});
