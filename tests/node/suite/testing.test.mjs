// The test store. Its use under Jest's and Vitest's fake timers is among the package's checks.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect, createLocks, fenced } from 'mongo-locked';
import { createTestStore } from 'mongo-locked/testing';
import { standalone } from '../../rig/index.mjs';
import { aborted } from './support.mjs';

const now = new Date('2030-01-01T00:00:00Z');

function scene(t, options) {
  const store = createTestStore({ now });
  const [a, b] = ['a', 'b'].map((holder) => createLocks(store.uri, { holder, ...options }));
  t.after(() => Promise.all([a.close(), b.close()]));
  return { store, a, b };
}

/** What has become of a call so far. */
function track(call) {
  const state = { outcome: 'pending' };
  call.then(
    (value) => Object.assign(state, { outcome: 'resolved', value }),
    ({ code }) => Object.assign(state, { outcome: code }),
  );
  return state;
}

test('the clock stands still, and a fixed lease ends on the millisecond', async (t) => {
  const { store, a, b } = scene(t);
  await a.acquireLock('x', '100ms', 'a');
  await store.advance(99);
  assert.deepEqual([(await b.inspect('x')).now - now, await b.getLockStatus('x')], [99, 'locked by a']);
  await store.advance(1);
  assert.equal(await b.getLockStatus('x'), 'expired');
});

test('a holder renews for a day, while a wait and a maxHold run out at their times', async (t) => {
  const { store, a, b } = scene(t);
  const lease = await a.acquire('x');
  const [waiter, hung] = [
    b.acquire('x', { wait: '1 min' }),
    b.withLock('y', { maxHold: '2 min' }, ({ signal }) => aborted(signal)),
  ].map(track);
  await store.advance('59s');
  assert.deepEqual([waiter.outcome, hung.outcome], ['pending', 'pending']);
  await store.advance('1s');
  assert.deepEqual([waiter.outcome, hung.outcome], ['BUSY', 'pending']);
  await store.advance('1 min');
  assert.equal(hung.outcome, 'LOST');
  await store.advance('1 day');
  assert.deepEqual([lease.isHeld, await b.tryAcquire('x')], [true, null]);
});

test('a mark lasts as long as it is remembered', async (t) => {
  const { store, a } = scene(t);
  const ran = async () => (await a.once('x', { remember: '30 days' }, () => {})).ran;
  assert.deepEqual([await ran(), await ran()], [true, false]);
  await store.advance('29 days');
  assert.equal(await ran(), false);
  await store.advance('1 day');
  assert.equal(await ran(), true);
});

test('one advance runs every tick and every retry, once and in order', async (t) => {
  const { store, a, b } = scene(t);
  const runs = [];
  const body = async (_, { tick, attempt }) => {
    runs.push(`${tick.getUTCHours()}.${attempt}`);
    if (runs.length === 2) throw new Error('once');
  };
  for (const locks of [a, b]) locks.schedule('job', { cron: '@hourly', onError() {} }, body);
  await store.advance('3h');
  assert.deepEqual(runs, ['1.1', '2.1', '2.2', '3.1']);
  assert.equal((await a.history('job'))[0].outcome, 'succeeded');
});

test('in an outage calls fail at once, a holder is lost in time, and a waiter gets through', async (t) => {
  const { store, a, b } = scene(t);
  const [lease, other] = [await a.acquire('x'), await a.acquire('other')];
  const waiter = track(b.acquire('x'));
  await store.advance(0);
  store.outage(true);
  const calls = [
    a.withLock('y', assert.fail),
    a.tryAcquire('x'),
    a.releaseLock('x', 1),
    a.ping(),
    other.release(),
    connect(store.uri),
  ];
  for (const call of calls.map((call) => assert.rejects(call, { code: 'UNAVAILABLE' }))) await call;
  await store.advance('20s');
  assert.equal(lease.isHeld, true);
  await store.advance('10s');
  assert.deepEqual([lease.signal.reason.reason, waiter.outcome], ['expired', 'pending']);
  store.outage(false);
  await store.advance('10s');
  assert.equal(waiter.value.isHeld, true);
  assert.equal(await a.withLock('other', () => 'ran'), 'ran');
});

test('close ends during an outage', async (t) => {
  const { store, a } = scene(t);
  const body = track(a.withLock('x', ({ signal }) => aborted(signal)));
  await store.advance(0);
  store.outage(true);
  await a.close();
  await store.advance(0);
  assert.equal(body.outcome, 'resolved');
});

test('lose takes effect by the next line, and the next holder is told', async (t) => {
  const { store, a, b } = scene(t, { prefix: 'app:' });
  const lease = await a.acquire('x');
  const { signal } = lease;
  await a.acquireLock('fixed', '1h', 'a');
  store.lose('x');
  store.lose('fixed');
  assert.deepEqual([lease.isHeld, signal.reason.reason], [false, 'revoked']);
  assert.equal((await b.tryAcquire('x')).previous.token, lease.token);
  assert.equal(await a.releaseLock('fixed', 'a'), false);
  await assert.rejects(
    a.withLock('y', () => store.lose('y')),
    { code: 'LOST' },
  );
});

test('its leases fence real data, even after a store whose clock was further on', async (t) => {
  const server = await standalone();
  t.after(() => server.stop());
  const data = server.client.db('app').collection('data');
  const write = (lease) =>
    fenced(lease, data).updateOne({ _id: 1 }, { $inc: { writes: 1 } }, { upsert: true });
  const [first, second] = [scene(t), scene(t)];
  await first.store.advance('1 year');
  await first.a.withLock('x', write);
  await second.a.withLock('x', write);
  assert.equal((await data.findOne()).writes, 2);
});

test('stores and real clients do not share a clock', async (t) => {
  const [first, second, real] = [scene(t), scene(t), await connect('memory://')];
  t.after(() => real.close());
  for (const locks of [second.a, real]) await locks.acquireLock('x', '1h', 'me');
  await first.store.advance('1 day');
  for (const locks of [second.a, real]) assert.equal(await locks.getLockStatus('x'), 'locked by me');
});

test('bad arguments are named', async (t) => {
  const { store } = scene(t);
  const refused = (message) => ({ code: 'INVALID_ARGUMENT', message });
  assert.throws(() => createTestStore({ now: 5 }), refused(/^now must be a valid Date/));
  assert.throws(() => createTestStore({ now: new Date('2300-01-01') }), refused(/year 2199/));
  assert.throws(() => store.outage(), refused(/^on must be true or false/));
  assert.throws(() => store.lose(''), refused(/^name/));
  await assert.rejects(store.advance(-1), refused(/^duration/));
  await assert.rejects(store.advance(1e15), refused(/year 2199/));
});
