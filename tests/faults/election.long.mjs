// MongoDB's default election takes 10 to 12 s, which the default TTL must leave room for.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { replicaSet, until } from '../rig/index.mjs';
import { isWrite, scene } from './scene.mjs';

const set = await replicaSet({ members: 3 });
after(() => set.stop());

// A machine that dies goes silent, and a process that dies hangs up.
for (const [death, revival] of [
  ['kill', 'start'],
  ['freeze', 'thaw'],
]) {
  test(`a lease with the default TTL survives the primary's death (${death}) at the worst moment`, async (t) => {
    const { a, b, link, database } = await scene(t, set);
    const primary = await set.primary();
    const lease = await a.acquire('x');
    const acquiredAt = performance.now();

    // With a renewal due and not yet through, the lease has the least time left.
    await link.holdNext(isWrite);
    const diedAt = performance.now();
    await primary[death]();
    const successor = await set.primary();
    const documents = successor.client.db(database).collection('locks');
    await until(() => documents.findOne({ 'leases.seq': { $gt: 1 } }), { what: 'a renewal' });
    const seconds = (ms) => (ms / 1000).toFixed(1);
    t.diagnostic(
      `renewed ${seconds(performance.now() - diedAt)} s after the death, with ${seconds(acquiredAt + 25_000 - performance.now())} s to spare`,
    );

    await pause(acquiredAt + 26_000 - performance.now());
    assert.ok(lease.isHeld);
    assert.equal(await b.tryAcquire('x'), null);
    await lease.release();
    await primary[revival]();
    await set.healthy();
  });
}
