// A server that takes no write for 12 s, under a client with a crowd of leases and of pending calls.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { replicaSet, until } from '../rig/index.mjs';
import { acquireAll, countLost, namesOf, tally } from './crowd.mjs';
import { scene } from './scene.mjs';

const CROWD = 2000;

// Renewals fall due after 10 s and the leases are trusted for 25 s, so the stall ends 6 s before that.
const [TTL, LEAD, STALL] = [30_000, 7000, 12_000];

/** Each starts a stall, and gives the function that ends it. */
const STALLS = {
  'a frozen server'(member) {
    member.freeze();
    return () => member.thaw();
  },
  async 'a server that blocks writes'({ client }) {
    await client.db().command({ fsync: 1, lock: true });
    return () => client.db().command({ fsyncUnlock: 1 });
  },
};

for (const [cause, stall] of Object.entries(STALLS)) {
  test(`12 s of ${cause} cost no lease, and at most 64 sockets`, { timeout: 180_000 }, async (t) => {
    const set = await replicaSet();
    const { a, link } = await scene(t, set);
    t.after(() => set.stop());
    const [lead, stallIsOver] = [pause(LEAD), pause(LEAD + STALL)];
    const held = await acquireAll(a, namesOf(CROWD, 'held'), TTL);
    const firstTermIsOver = pause(TTL * 0.9);

    await lead;
    const resume = await stall(await set.primary());
    // A call may time out during the stall, and its caller then tries again.
    const attempt = (name) =>
      a.withLock(name, () => 'ran').catch((error) => assert.equal(error.code, 'UNAVAILABLE', error));
    const calls = tally(
      namesOf(CROWD, 'new').map((name) => until(() => attempt(name), { timeout: 90_000, interval: 100 })),
    );
    await stallIsOver;
    await resume();

    const [outcomes] = await Promise.all([calls, firstTermIsOver]);
    const [lost, { peak }] = [countLost(held), link.connections];
    t.diagnostic(`${lost} leases lost, and ${peak} sockets at once`);
    assert.equal(lost, 0);
    assert.ok(peak <= 64);
    assert.deepEqual(outcomes, { ran: CROWD });
  });
}
