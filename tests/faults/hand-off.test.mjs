// A client passes a lock to its own next waiter without asking the server, which has just revoked that waiter.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { standalone, until } from '../rig/index.mjs';
import { LONG, scene, TTL, untilLost } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

/** The hand-off needs a reply that is moments old, which a loaded machine does not give every time. */
const ROUNDS = 5;

describe('a revoked waiter that starts is reported to its successor', { timeout: 120_000 }, () => {
  for (const [when, work] of Object.entries({
    'when it works until it is told': untilLost,
    'when it ends before the server has heard of its start': () => {},
  })) {
    test(when, async (t) => {
      const { a, b, link, leases } = await scene(t, server);
      let starts = 0;
      for (let round = 0; round < ROUNDS; round++) {
        const name = `x${round}`;
        const first = await a.acquire(name, { ttl: LONG });
        let hasStarted = false;
        const call = a
          .withLock(name, { ttl: TTL }, async (lease) => {
            if (lease.token !== token) return;
            hasStarted = true;
            await work(lease);
          })
          .catch((error) => assert.equal(error.code, hasStarted ? 'LOST' : 'BUSY', error));
        const { token } = await until(async () => (await leases(name))[1], { interval: 2 });
        // For the reply to the join to pass.
        await pause(10);

        link.freeze();
        // Once `revoke` has returned, no record is recent enough for the hand-off.
        const revoked = b.revoke(name, { token });
        await until(async () => (await leases(name))[1].revoked, { interval: 2 });
        const released = first.release();
        await pause(50);
        link.heal();
        await Promise.all([revoked, released, call]);

        const { previous } = await b.acquire(name);
        if (!hasStarted) continue;
        starts++;
        assert.deepEqual([previous?.reason, previous?.token], ['revoked', token]);
      }
      t.diagnostic(`it started in ${starts} of ${ROUNDS} rounds`);
    });
  }
});
