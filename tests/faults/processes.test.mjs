// Clients that are stopped, killed or crowded, on a server that never cleans up.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { fenced } from 'mongo-locked';
import { standalone, until } from '../rig/index.mjs';
import { connectPatiently, remoteClient, scene, survive, TTL } from './scene.mjs';

const server = await standalone({ setParameter: { ttlMonitorEnabled: false } });
after(() => server.stop());

describe('a client in trouble', { timeout: 240_000 }, () => {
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

  test('a thousand waiters on other names, with a pool of two in the URI, cost a holder nothing', async (t) => {
    const { b, database, documents } = await scene(t, server);
    const crowded = await connectPatiently(server.uri(database, { maxPoolSize: 2 }), { timeout: '2m' });
    t.after(() => crowded.close());
    const names = Array.from({ length: 1000 }, (_, i) => `other:${i}`);
    const held = await crowded.acquire('x', { ttl: 2 * TTL });
    await Promise.all(names.map((name) => b.acquireLock(name, new Date(Date.now() + 600_000), 1)));

    for (const name of names) crowded.acquire(name).catch((error) => assert.equal(error.code, 'CLOSED'));
    const queued = new Set();
    const allQueued = async () => {
      for (const name of await documents.distinct('_id', { leases: { $size: 2 } })) queued.add(name);
      return queued.size === names.length;
    };
    await until(allQueued, { timeout: 90_000, interval: 250 });
    assert.ok(await survive(held, 2 * TTL));
    await held.release();
  });
});
