// What only a sharded collection does to leases.

import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { after, test } from 'node:test';
import { sharded, until } from '../rig/index.mjs';
import { isWrite, LONG, scene, survive, TTL } from './scene.mjs';

const cluster = await sharded({ testCommands: true });
after(() => cluster.stop());

async function shardedScene(t, options) {
  const stage = await scene(t, cluster, options);
  const namespace = `${stage.database}.locks`;
  await cluster.shardCollection(namespace);
  return { ...stage, namespace };
}

function acquireMany(locks, prefix, count, ttl) {
  return Promise.all(Array.from({ length: count }, (_, n) => locks.acquire(`${prefix}:${n}`, { ttl })));
}

/** By this step of a move, the shard that gives up the chunk takes no writes to the collection. */
function stallMoves(mode) {
  const command = { configureFailPoint: 'moveChunkHangAtStep5', mode };
  return Promise.all(cluster.shards.map(({ client }) => client.db().command(command)));
}

test('a chunk move that stalls writes ends the leases too short to sit it out, and no others', async (t) => {
  const { a, b, namespace } = await shardedScene(t);
  const stalled = new Set();
  const noteStall = ({ lock }) => stalled.add(lock.split(':')[0]);
  subscribe('mongo-locked:renewalFailed', noteStall);
  t.after(() => unsubscribe('mongo-locked:renewalFailed', noteStall));

  await stallMoves('alwaysOn');
  const short = await acquireMany(a, 'short', 8, TTL);
  const long = await acquireMany(a, 'long', 8, TTL * 6);
  const move = cluster.moveChunk(namespace);
  const lost = await until(() => short.find((lease) => lease.signal.aborted), { what: 'a lost lease' });
  assert.equal(lost.signal.reason.reason, 'expired');
  await until(() => stalled.has('long'), { what: 'a stalled renewal of a long lease' });
  await stallMoves('off');
  await move;

  assert.ok(await survive(long, TTL * 4));
  assert.equal(lost.isHeld, false);
  assert.ok((await b.acquire(lost.name, { wait: '30s' })).token > lost.token);
});

test('a crowd of joins on a slow link is sent once', async (t) => {
  const { a, link } = await shardedScene(t, { timeout: '1 min' });
  link.delayRequests(50, isWrite);
  const leases = await acquireMany(a, 'order', 256, LONG);
  // A join takes two commands. The allowance is for the odd write that a loaded machine makes late.
  const copies = link.takeCommands().filter(isWrite).length / leases.length / 2;
  assert.ok(copies < 1.25, `${copies} copies of each join`);
});
