// Events and spans reach their subscribers in the async context of the caller that they are about.

import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { subscribe, tracingChannel, unsubscribe } from 'node:diagnostics_channel';
import { test } from 'node:test';
import { connect } from 'mongo-locked';
import { createTestStore } from 'mongo-locked/testing';

const request = new AsyncLocalStorage();

async function scene(t, ...channels) {
  const store = createTestStore({ now: new Date(0) });
  const locks = await request.run('whoever connected', connect, store.uri);
  const events = [];
  const hear = (event, name) =>
    events.push({ name: name.split(':')[1], context: request.getStore(), ...event });
  for (const name of channels) subscribe(`mongo-locked:${name}`, hear);
  t.after(async () => {
    for (const name of channels) unsubscribe(`mongo-locked:${name}`, hear);
    await locks.close();
  });
  return { store, locks, events };
}

test("every event fires in its own caller's context", async (t) => {
  const { store, locks, events } = await scene(t, 'acquired', 'busy', 'released', 'lost', 'renewalFailed');
  const lease = await request.run('holder', () => locks.acquire('x'));
  await request.run('trier', () => locks.tryAcquire('x'));
  await Promise.all(['one', 'two'].map((name) => request.run(name, () => locks.withLock('y', () => {}))));
  store.outage(true);
  await request.run('bystander', () => store.advance('1 min'));
  assert.equal(lease.isHeld, false);
  const seen = [...new Set(events.map(({ name, context }) => `${context} ${name}`))];
  assert.deepEqual(seen.sort(), [
    'holder acquired',
    'holder lost',
    'holder renewalFailed',
    'one acquired',
    'one released',
    'trier busy',
    'two acquired',
    'two released',
  ]);
});

test('a job says when it is skipped, and when it fails', async (t) => {
  const { store, locks, events } = await scene(t, 'skipped', 'failed');
  const [error, options] = [new Error('from the body'), { remember: '1h' }];
  const fail = () => Promise.reject(error);
  await assert.rejects(request.run('caller', () => locks.once('job', options, fail)));
  await locks.once('job', options, () => {});
  await locks.once('job', options, assert.fail);
  await locks.acquireLock('taken', '1h', 'me');
  await locks.once('taken', options, assert.fail);
  await assert.rejects(locks.withLock('no job', fail));
  locks.schedule('ticks', { cron: '@hourly', attempts: 1, onError() {} }, fail);
  await store.advance('1h');
  await locks.once('ticks', { cron: '@hourly', attempts: 1 }, assert.fail);
  assert.deepEqual(
    events.map(({ token, ...event }) => event),
    [
      { name: 'failed', context: 'caller', lock: 'job', error },
      { name: 'skipped', context: undefined, lock: 'job', reason: 'done' },
      { name: 'skipped', context: undefined, lock: 'taken', reason: 'busy' },
      { name: 'failed', context: undefined, lock: 'ticks', tick: new Date(3_600_000), attempt: 1, error },
      { name: 'skipped', context: undefined, lock: 'ticks', reason: 'failed' },
    ],
  );
});

test('spans around the wait and the body nest under their callers', async (t) => {
  const { locks } = await scene(t);
  const spans = [];
  for (const kind of ['wait', 'body']) {
    const tracing = tracingChannel(`mongo-locked:${kind}`);
    const asyncEnd = ({ path, granted, error }) => spans.push([path, error?.code ?? granted]);
    tracing.start.bindStore(request, (span) => {
      span.path = `${request.getStore()} > ${kind} ${span.locks}`;
      return span.path;
    });
    tracing.subscribe({ asyncEnd });
    t.after(() => tracing.start.unbindStore(request) && tracing.unsubscribe({ asyncEnd }));
  }
  await locks.withLock('warm-up', () => {});
  await request.run('set-up', () => locks.acquireLock('taken', '1h', 'me'));
  spans.length = 0;
  const result = await request.run('request', () =>
    locks.withLock(['a', 'b'], async () => {
      await locks.once('taken', { every: '1h' }, assert.fail);
      await assert.rejects(locks.withLock('taken', { wait: 0 }, assert.fail), { code: 'BUSY' });
      return 'result';
    }),
  );
  assert.equal(result, 'result');
  assert.deepEqual(spans, [
    ['request > wait a,b', true],
    ['request > body a,b > wait taken', false],
    ['request > body a,b > wait taken', 'BUSY'],
    ['request > body a,b', undefined],
  ]);
});
