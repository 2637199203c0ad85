// An idle document stays for a minute, so this takes longer than that.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { standalone, until } from '../rig/index.mjs';
import { scene } from './scene.mjs';

test('10,000 names that were used once are cleaned up, and their tokens still rise', async (t) => {
  const server = await standalone({ setParameter: { ttlMonitorSleepSecs: 1 } });
  const { b, documents } = await scene(t, server);
  t.after(() => server.stop());
  const held = await b.acquire('held');

  const useAll = async () => {
    const tokens = [];
    while (tokens.length < 10_000) {
      const use = (_, i) => b.withLock(`order:${tokens.length + i}`, (lease) => lease.token);
      tokens.push(...(await Promise.all(Array.from({ length: 250 }, use))));
    }
    return tokens;
  };
  const before = await useAll();

  // On a loaded machine some joins are sent twice. Their documents stay 20 minutes more, to bar a late copy.
  const barring = {
    barred: { $exists: true },
    leases: [],
    purgeAt: { $lte: new Date(Date.now() + 22 * 60_000) },
  };
  const isClean = async () => (await documents.countDocuments({ $nor: [barring] })) === 1;
  await until(isClean, { timeout: 180_000, interval: 1000 });
  const left = await documents.countDocuments(barring);
  t.diagnostic(`${left} documents still bar a late join`);
  assert.ok(left < 10_000);
  assert.ok(held.isHeld);
  assert.ok((await useAll()).every((token, i) => token > before[i]));
});
