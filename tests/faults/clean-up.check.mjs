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
  await until(async () => (await documents.countDocuments()) === 1, { timeout: 180_000, interval: 1000 });
  assert.ok(held.isHeld);
  assert.ok((await useAll()).every((token, i) => token > before[i]));
});
