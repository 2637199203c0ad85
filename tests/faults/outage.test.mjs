// One server, and a link to it that stops for a while. What callers are told must still be true.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { standalone, until } from '../rig/index.mjs';
import { isWrite, LONG, scene, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

/** Each makes one attempt, and gives true if it got the lock. */
const TRIES = {
  tryAcquire: async (locks) => (await locks.tryAcquire('x', { ttl: TTL })) !== null,
  acquireLock: (locks) => locks.acquireLock('x', new Date(Date.now() + TTL), 'a'),
  once: async (locks) => (await locks.once('x', { ttl: TTL, remember: '1d' }, () => {})).ran,
  'once for a tick': async (locks) => (await locks.once('x', { ttl: TTL, every: '1d' }, () => {})).ran,
  withLock: (locks) => locks.withLock('x', { ttl: TTL, wait: 0 }, () => true),
};

describe('an outage', { concurrency: true, timeout: 120_000 }, () => {
  for (const [method, attempt] of Object.entries(TRIES)) {
    test(`${method} is not busy against itself after a freeze that outlasts its TTL`, async (t) => {
      const { a, link } = await scene(t, server);
      const sent = link.duplicateNext(isWrite);
      const call = attempt(a).catch((error) => error.code);
      await sent;
      link.freeze();
      await pause(TTL * 1.5);
      link.heal();
      const outcome = await call;
      assert.ok(outcome === true || outcome === 'UNAVAILABLE', `it gave ${outcome}`);
    });
  }

  test('a wait that ends on a dead link is unavailable, since the holder may have left', async (t) => {
    const { a, b, link } = await scene(t, server, { timeout: '2s' });
    const first = await b.acquire('x', { ttl: LONG });
    const waiting = a.acquire('x', { wait: '2s' }).catch((error) => error);
    await until(() => link.commands.filter(({ name }) => name === 'find').length >= 2, { what: 'polls' });
    link.swallow();
    await first.release();
    assert.equal((await waiting).code, 'UNAVAILABLE');
  });

  const WAITS = {
    withLock: (locks, options) => locks.withLock('x', options, assert.fail),
    'withLock for several names': (locks, options) => locks.withLock(['x', 'y'], options, assert.fail),
    acquireLock: (locks, options) => locks.acquireLock('x', '1h', 'a', options),
    'once for a tick': (locks, options) => locks.once('x', { cron: '@daily', ...options }, assert.fail),
    'once for a value': (locks, options) =>
      locks.once('x', { remember: '1h', share: true, ...options }, assert.fail),
    resume: (locks, options, handle) => locks.resume(handle, options),
  };

  for (const [method, call] of Object.entries(WAITS)) {
    // The client's timeout is longer than the test's.
    test(`the wait of ${method} ends the call on a silent link`, { timeout: 60_000 }, async (t) => {
      const { a, b, link } = await scene(t, server, { timeout: '10 min' });
      const handle = await (await b.acquire('z')).detach();
      link.freeze();
      await assert.rejects(call(a, { wait: '500ms' }, handle), { code: 'UNAVAILABLE' });
    });
  }

  for (const fault of ['freeze', 'cut']) {
    test(`a ${fault} of 3 s that starts as a waiter's renewal is due keeps the order`, async (t) => {
      const { a, b, link, leases, untilLeases } = await scene(t, server);
      const first = await b.acquire('x', { ttl: LONG });
      const order = [];
      const waitInLine = (locks) =>
        locks.withLock('x', { wait: 'forever' }, ({ token }) => order.push(token));
      const calls = [waitInLine(a)];
      await untilLeases('x', 2);
      calls.push(waitInLine(b));
      await untilLeases('x', 3);
      const [, ...queued] = await leases('x');

      const renewal = await link.holdNext(isWrite);
      link[fault]();
      await pause(3000);
      link.heal();
      const healed = new Date();
      if (fault === 'freeze') await renewal.land();
      await until(async () => (await leases('x')).some((l) => l.holder === 'a' && l.renewedAt >= healed));
      await first.release();
      await Promise.all(calls);
      // A waiter that lost its place comes back with a new token.
      assert.deepEqual(
        order,
        queued.map(({ token }) => token),
      );
    });
  }
});
