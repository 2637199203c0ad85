import assert from 'node:assert/strict';
import { test } from 'node:test';
import { replicaSet } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';
import { ticks } from './ticks.mjs';

test('five pods that fire up to 1.5 s apart, every 5 s, run each of 20 ticks once', async (t) => {
  const server = await replicaSet();
  t.after(() => server.stop());
  const pods = await startWorkers(t, server.uri('ticks'), mixed(5));
  const runs = [];
  for await (const tick of ticks(pods, { every: 5000, spread: 1500 })) {
    if (runs.push(tick.runs) === 20) break;
  }
  assert.deepEqual(runs, Array(20).fill(1));
});
