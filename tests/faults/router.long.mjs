// Behind a mongos `$$NOW` is the router's clock, which must play no part.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { sharded, skewedServerClock } from '../rig/index.mjs';
import { PLACES, queueUp } from './queue.mjs';
import { remoteClient, scene, survive, TTL } from './scene.mjs';

const cluster = await sharded();
after(() => cluster.stop());

const addRouter = async (seconds) => [seconds, await cluster.addRouter(await skewedServerClock(seconds))];

for (const [seconds, router] of await Promise.all([100, -100].map(addRouter))) {
  async function skewedScene(t) {
    const { localTime } = await router.client.db().command({ hello: 1 });
    assert.ok(Math.abs(localTime - Date.now() - seconds * 1000) < 30_000);
    const stage = await scene(t, cluster);
    const skewed = await connect(router.uri(stage.database));
    t.after(() => skewed.close());
    return { ...stage, skewed };
  }

  describe(`a router whose clock is off by ${seconds} s`, () => {
    test('evicts no live lease, and shows it as held', async (t) => {
      const { b, skewed } = await skewedScene(t);
      const lease = await b.acquire('x');
      assert.equal(await skewed.tryAcquire('x'), null);
      await assert.rejects(skewed.acquire('x', { wait: '1s' }), { code: 'BUSY' });
      assert.equal(await skewed.getLockStatus('x'), 'locked by b');
      assert.deepEqual(
        (await skewed.inspect('x')).holders.map(({ token }) => token),
        [lease.token],
      );
      await lease.release();
    });

    test('evicts no live lease and shortens none in a batch', async (t) => {
      const { b, skewed } = await skewedScene(t);
      const take = (locks, prefix) =>
        Promise.all(Array.from({ length: 300 }, (_, n) => locks.tryAcquire(`${prefix}${n}`)));
      const leases = [...(await take(b, 'theirs')), ...(await take(skewed, 'ours'))];
      assert.deepEqual(
        new Set([...(await take(skewed, 'theirs')), ...(await take(b, 'ours'))]),
        new Set([null]),
      );
      await Promise.all(leases.map((lease) => lease.release()));
    });

    test('keeps tickets that others respect', async (t) => {
      const { b, database } = await skewedScene(t);
      const lease = await b.acquire('x');
      const { turns } = await queueUp(t, router.uri(database), b, PLACES + 3);
      assert.ok(await survive(lease, 6000));
      assert.equal((await b.inspect('x')).queued, 3);
      await lease.release();
      assert.equal(new Set(await Promise.all(turns)).size, PLACES + 3);
    });

    test('grants and renews leases that others respect', async (t) => {
      const { b, skewed } = await skewedScene(t);
      const leases = await Promise.all(['x', 'y'].map((name) => skewed.acquire(name, { ttl: TTL })));
      assert.equal(await b.tryAcquire('x'), null);
      assert.ok(await survive(leases, TTL * 1.5));
      assert.equal(await b.tryAcquire('y'), null);
    });

    test("keeps no dead holder's lease past its TTL", async (t) => {
      const { b, database } = await skewedScene(t);
      const holder = remoteClient(t, router.uri(database));
      const token = await holder.call('tryAcquire', 'x', { ttl: TTL });
      await holder.kill();
      assert.ok((await b.acquire('x', { wait: '30s' })).token > token);
    });
  });
}
