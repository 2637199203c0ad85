// What only a sharded collection does to leases.

import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { after, test } from 'node:test';
import { sharded, skewedServerClock, until } from '../rig/index.mjs';
import { failCommands, isWrite, scene, survive, TTL } from './scene.mjs';

const UNAUTHORIZED = 13;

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

test('a crowd shares its commands, from the joins to the releases', async (t) => {
  const { a, link } = await shardedScene(t, { timeout: '1 min' });
  link.delayRequests(50, isWrite);
  const leases = await acquireMany(a, 'order', 2000, TTL * 4);
  assert.ok(await survive(leases, TTL * 3));
  await Promise.all(leases.map((lease) => lease.release()));
  assert.ok(link.commands.length < 200, `${link.commands.length} commands`);
});

test('a user who may not read the shards’ clocks locks all the same', async (t) => {
  const stage = await shardedScene(t, { timeout: '1 min' });
  t.after(await failCommands(cluster, stage, { failCommands: ['aggregate'], errorCode: UNAUTHORIZED }));
  const leases = await acquireMany(stage.a, 'order', 50, TTL * 2);
  assert.ok(await survive(leases, TTL * 3));
  assert.equal(await stage.b.tryAcquire('order:7'), null);
});

test('no lease is lost and no call fails while chunks move under a crowd', async (t) => {
  const { a, b, namespace } = await shardedScene(t, { timeout: '1 min' });
  const leases = await acquireMany(b, 'held', 500);
  let isMoving = true;
  const cycle = async (_, caller) => {
    for (let turn = 0; isMoving; turn++) await a.withLock(`${caller}:${caller % 2 && turn}`, () => {});
  };
  const move = async () => {
    for (let moves = 0; moves < 8; moves++) await cluster.moveChunk(namespace);
  };
  const moved = move().finally(() => {
    isMoving = false;
  });
  await Promise.all([moved, ...Array.from({ length: 64 }, cycle)]);
  await Promise.all(leases.map((lease) => lease.release()));
  await a.close();
  for await (const { name, holders } of b.list()) assert.deepEqual(holders, [], name);
});

test('a shard whose clock is wrong decides nothing about the locks of another', async (t) => {
  const { env } = await skewedServerClock(100);
  const skewed = await sharded({ env: (name) => (name === 'shard-1' ? env : undefined) });
  const { a, b, database } = await scene(t, skewed);
  t.after(() => skewed.stop());
  await skewed.shardCollection(`${database}.locks`);
  const leases = await acquireMany(a, 'order', 40, TTL * 2);
  for (const ms of [0, TTL * 3]) {
    assert.ok(await survive(leases, ms));
    const tries = await Promise.all(leases.map(({ name }) => b.tryAcquire(name)));
    assert.deepEqual(new Set(tries), new Set([null]));
  }
});
