// One server, and a link to it that delivers late and twice.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { standalone, until } from '../rig/index.mjs';
import { isHoldersRenewal, isWrite, LONG, scene, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

describe('a request that comes late or twice', { concurrency: true, timeout: 180_000 }, () => {
  test('a repeated join changes no lease', async (t) => {
    const { a, link, leases } = await scene(t, server);
    const join = link.duplicateNext(isWrite);
    await a.acquire('x', { ttl: LONG, shared: true });
    const before = await leases('x');
    await (await join).replay();
    assert.deepEqual(await leases('x'), before);
  });

  test('a join that lands after its lease was released takes nothing', async (t) => {
    const { a, link, leases } = await scene(t, server);
    const join = link.holdNext(isWrite);
    await a.withLock('x', { ttl: LONG }, () => {});
    await (await join).land();
    assert.deepEqual(await leases('x'), []);
  });

  test('a join that lands after its caller gave up takes nothing', async (t) => {
    const { a, link, documents, leases } = await scene(t, server);
    const [held, cancel] = [link.holdNext(isWrite), new AbortController()];
    const call = a.acquire('x', { ttl: LONG, signal: cancel.signal });
    const join = await held;
    cancel.abort();
    await assert.rejects(call, { name: 'AbortError' });
    await until(() => documents.findOne({ 'barred.0': { $exists: true }, leases: [] }));
    await join.land();
    assert.deepEqual(await leases('x'), []);
  });

  test('late renewals and leaves touch no successor, even of the same client', async (t) => {
    const { a, link, leases } = await scene(t, server);
    const first = await a.acquire('x', { ttl: TTL });
    const renewal = await link.duplicateNext(isWrite);
    const leave = link.duplicateNext(isWrite);
    await first.release();
    await renewal.replay();
    assert.deepEqual(await leases('x'), []);

    await a.acquire('x', { ttl: LONG });
    const before = await leases('x');
    await Promise.all([renewal.replay(), (await leave).replay()]);
    assert.deepEqual(await leases('x'), before);
  });

  test('a late release of a fixed lease spares the next one of the same holder', async (t) => {
    const { a, link } = await scene(t, server);
    const take = () => a.acquireLock('x', new Date(Date.now() + 600_000), 'job');
    await take();
    const leave = link.duplicateNext(isWrite);
    await a.releaseLock('x', 'job');
    await take();
    await (await leave).replay();
    assert.equal(await a.getLockStatus('x'), 'locked by job');
  });

  test('a renewal that lands after the expiry revives nothing', async (t) => {
    const { a, b, link, leases } = await scene(t, server);
    await a.acquire('x', { ttl: TTL });
    const renewal = await link.holdNext(isWrite);
    link.cut();
    await until(async () => (await leases('x'))[0].expiresAt < Date.now());
    await renewal.land();
    assert.deepEqual(await leases('x'), []);
    assert.equal((await b.tryAcquire('x')).previous.reason, 'expired');
  });

  test('a renewal that stalled with an old $$NOW does not shorten the lease', async (t) => {
    const { a, link, database, leases } = await scene(t, server);
    await a.acquire('x', { ttl: TTL });
    const { findAndModify, query, update } = (await link.holdNext(isWrite)).command.body;
    const [before] = await leases('x');
    const after = await until(async () => (await leases('x')).find((l) => l.expiresAt > before.expiresAt));

    // No failpoint holds up just one write, so this gives it the time at which it would have begun.
    assert.equal(update[0].$set.writtenAt, '$$NOW');
    update[0].$set.writtenAt = before.renewedAt;
    const { value } = await server.client.db(database).command({ findAndModify, query, update, new: true });
    assert.deepEqual(value.writtenAt, before.renewedAt);
    assert.ok(value.leases[0].expiresAt >= after.expiresAt);
  });

  test('200 releases that race a renewal lose nothing, free the lock, and write nothing later', async (t) => {
    // A lease that the queue hands over renews at once, so no round has to wait for a third of a TTL.
    const racer = async () => {
      const { a, b, link, leases, untilLeases } = await scene(t, server);
      for (let round = 0; round < 100; round++) {
        const first = await b.acquire('x', { ttl: LONG });
        const waiting = a.acquire('x', { ttl: TTL * 3 });
        await untilLeases('x', 2);
        const handedOver = link.holdNext(isHoldersRenewal);
        await first.release();
        const [lease, renewal] = await Promise.all([waiting, handedOver]);
        // In the last round the release overtakes the renewal for certain.
        const released = lease.release();
        await (round === 99 ? released : pause(round % 4));
        await Promise.all([released, renewal.land()]);
        assert.deepEqual(await leases('x'), []);
      }
      link.takeCommands();
      await pause(TTL);
      assert.deepEqual(link.commands, []);
    };
    await Promise.all([racer(), racer()]);
  });
});
