// Clients whose wall clocks are wrong. This needs libfaketime, which `npm test` does not ask for.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { skewedClock, standalone, until } from '../rig/index.mjs';
import { LONG, remoteClient, scene, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

function untilSkewed(client, seconds) {
  return until(async () => Math.abs((await client.call('now')) - Date.now() - seconds * 1000) < 60_000);
}

describe('a client with a wrong clock', { concurrency: true, timeout: 120_000 }, () => {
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
