// A holder that did not end its work in good order is reported to the very next one.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { standalone } from '../rig/index.mjs';
import { LONG, scene, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

describe('previous', { concurrency: true, timeout: 120_000 }, () => {
  test('names a holder that had waited, and was cut off before its first renewal', async (t) => {
    const { a, b, link, untilLeases } = await scene(t, server);
    const first = await b.acquire('x', { ttl: LONG });
    const waiting = a.acquire('x', { ttl: TTL });
    await untilLeases('x', 2);
    await first.release();
    const { token } = await waiting;
    link.cut();

    const { previous } = await b.acquire('x');
    assert.deepEqual([previous?.token, previous?.reason], [token, 'expired']);
  });

  test('tells a waiter of the same client that the holder was revoked', async (t) => {
    const { a, b, untilLeases } = await scene(t, server);
    for (const name of ['v', 'w', 'x', 'y', 'z']) {
      const holder = await a.acquire(name, { ttl: LONG });
      const waiting = a.acquire(name);
      await untilLeases(name, 2);
      await b.revoke(name, { token: holder.token });
      await assert.rejects(holder.release(), { code: 'LOST', reason: 'revoked' });
      assert.equal((await waiting).previous?.reason, 'revoked');
    }
  });
});
