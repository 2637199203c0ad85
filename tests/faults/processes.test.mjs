// Clients that are stopped, killed or have wrong clocks, on a server that never cleans up.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { fenced } from 'mongo-locked';
import { skewedClock, standalone, until } from '../rig/index.mjs';
import { LONG, remoteClient, scene, TTL } from './scene.mjs';

const server = await standalone({ setParameter: { ttlMonitorEnabled: false } });
after(() => server.stop());

function untilSkewed(client, seconds) {
  return until(async () => Math.abs((await client.call('now')) - Date.now() - seconds * 1000) < 60_000);
}

describe('a client in trouble', { concurrency: true, timeout: 120_000 }, () => {
  test('a holder that was stopped past its TTL knows at once, and its fenced write fails', async (t) => {
    const { b, uri, database } = await scene(t, server);
    const data = server.client.db(database).collection('data');
    await data.insertOne({ _id: 1 });
    const holder = remoteClient(t, uri);
    await holder.call('tryAcquire', 'x', { ttl: TTL });
    assert.equal(await holder.call('write', 'first'), true);

    holder.freeze();
    await b.withLock('x', (lease) =>
      fenced(lease, data).updateOne({ _id: 1 }, { $set: { value: 'second' } }),
    );
    const atOnce = holder.call('isHeld');
    holder.thaw();
    assert.equal(await atOnce, false);
    assert.equal(await holder.call('write', 'stale'), 'LOST');
    assert.equal((await data.findOne()).value, 'second');

    await pause(TTL / 2);
    assert.equal(await holder.call('isHeld'), false);
    assert.equal(await b.getLockStatus('x'), 'available');
  });

  test("a killed holder's lock is free at its expiry, without the TTL monitor", async (t) => {
    const { b, uri, leases } = await scene(t, server);
    const holder = remoteClient(t, uri);
    const token = await holder.call('tryAcquire', 'x', { ttl: TTL });
    await holder.kill();
    const [{ renewedAt, expiresAt }] = await leases('x');
    assert.equal(expiresAt - renewedAt, TTL);

    const [next, askedAt] = await until(async () => {
      const askedAt = Date.now();
      const lease = await b.tryAcquire('x');
      return (lease || askedAt > expiresAt) && [lease, askedAt];
    });
    assert.ok(next, `still busy ${askedAt - expiresAt} ms after the expiry`);
    assert.ok((await leases('x'))[0].lockedAt >= expiresAt);
    assert.deepEqual([next.previous.token, next.previous.reason], [token, 'expired']);
  });

  for (const seconds of [600, -600]) {
    test(`a wall clock that is off by ${seconds} s changes nothing`, async (t) => {
      const { b, uri, leases } = await scene(t, server);
      const skewed = remoteClient(t, uri, (await skewedClock(seconds)).env);
      await untilSkewed(skewed, seconds);

      const first = await b.acquire('x', { ttl: '1 min' });
      assert.equal(await skewed.call('tryAcquire', 'x'), null);
      assert.equal(await skewed.call('getLockStatus', 'x'), 'locked by b');
      await first.release();
      const token = await skewed.call('tryAcquire', 'x', { ttl: LONG });
      assert.ok(token > first.token && token <= (Date.now() + 1000) * 1000);
      assert.equal(await b.tryAcquire('x'), null);

      const before = Date.now();
      assert.equal(await skewed.call('acquireLock', 'fixed', 60_000), true);
      const [{ expiresAt }] = await leases('fixed');
      assert.ok(expiresAt > before + 55_000 && expiresAt <= Date.now() + 60_100);
    });

    test(`a wall clock that steps by ${seconds} s in mid-hold changes nothing`, async (t) => {
      const { b, uri } = await scene(t, server);
      const clock = await skewedClock(0);
      const holder = remoteClient(t, uri, clock.env);
      await holder.call('tryAcquire', 'x', { ttl: TTL });
      clock.step(seconds);
      await untilSkewed(holder, seconds);

      await assert.rejects(b.acquire('x', { wait: TTL * 1.5 }), { code: 'BUSY' });
      assert.equal(await holder.call('isHeld'), true);
      await holder.kill();
      await b.acquire('x', { wait: '30s' });
    });
  }
});
