// Runs the example as three processes. Each reaches MongoDB through a link of its own, so that a test can hold one up.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { connect } from 'mongo-locked';
import { proxy, spawnChild, standalone, until } from '../../tests/rig/index.mjs';

const TERMINATED = { code: null, signal: 'SIGTERM' };
const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

execFileSync(process.execPath, [path('../../node_modules/typescript/bin/tsc'), '--project', path('.')], {
  stdio: 'inherit',
});
const server = await standalone();
const shop = server.client.db('shop');
const locks = await connect(server.uri('shop'));
const replicas = await Promise.all([1, 2, 3].map(startReplica));
after(async () => {
  await Promise.all(replicas.flatMap(({ child, link }) => [child.kill(), link.stop()]));
  await locks.close();
  await server.stop();
});

async function startReplica() {
  const link = await proxy(server);
  const env = { MONGO_LOCKED_URI: link.uri('shop'), PORT: '0' };
  const child = spawnChild(process.execPath, [path('dist/main.js')], { env });
  const { text: address } = await child.next(({ text }) => text?.startsWith('http://'));
  async function capture(id) {
    const response = await fetch(`${address}/orders/${id}/capture`, { method: 'POST' });
    await response.arrayBuffer();
    return response.status;
  }
  return { link, child, capture };
}

const readsAnOrder = ({ body }) => body.findAndModify === 'orders';
const startsAReport = ({ body }) => body.aggregate === 'orders';
const reports = () => shop.collection('reports').find().toArray();

/** A replica that has begun to shut down refuses new requests for a lock. */
async function terminate({ child, capture }) {
  child.process.kill('SIGTERM');
  await until(async () => (await capture('probe')) === 503);
}

test('an order that is busy in one replica gives 409 in all', async () => {
  const holding = replicas[0].link.holdNext(readsAnOrder);
  const first = replicas[0].capture('a');
  const held = await holding;
  for (const { capture } of replicas) assert.equal(await capture('a'), 409);
  assert.equal(await replicas[1].capture('b'), 200);
  await held.land();
  assert.equal(await first, 200);
  assert.equal(await replicas[1].capture('a'), 200);
});

test('no capture is lost when the replicas contend', async () => {
  await Promise.all(
    replicas.map(async ({ capture }) => {
      for (let count = 0; count < 10; count++)
        await until(async () => (await capture('c')) === 200, { interval: 1 });
    }),
  );
  assert.equal((await shop.collection('orders').findOne({ _id: 'c' })).captures, 30);
});

test('a request finishes after SIGTERM, and its lock is free at the exit', async () => {
  const [leaving, staying] = replicas;
  const holding = leaving.link.holdNext(readsAnOrder);
  const request = leaving.capture('d');
  const held = await holding;
  await terminate(leaving);
  await held.land();
  assert.equal(await request, 200);
  assert.deepEqual(await leaving.child.exit(), TERMINATED);
  assert.equal(await staying.capture('d'), 200);
});

test('a job finishes after SIGTERM, another replica goes on, and no tick runs twice', async () => {
  const { leaving, held } = await Promise.race(
    replicas.map(async (leaving) => ({ leaving, held: await leaving.link.holdNext(startsAReport) })),
  );
  for (const { link } of replicas) link.heal();
  const [{ tick }] = await locks.history('report');
  await terminate(leaving);
  await held.land();
  assert.deepEqual(await leaving.child.exit(), TERMINATED);

  await until(async () => (await reports()).some((report) => report.tick > tick));
  const written = await reports();
  assert.equal(written.find((report) => +report.tick === +tick).pid, leaving.child.pid);
  assert.equal(new Set(written.map((report) => +report.tick)).size, written.length);
  const runs = (await locks.history('report')).filter((run) => +run.tick === +tick);
  assert.deepEqual(
    runs.map(({ outcome }) => outcome),
    ['succeeded'],
  );
});

test('a replica answers 503 without MongoDB, and recovers', async () => {
  const { link, capture } = replicas.find(({ child }) => child.process.signalCode === null);
  link.cut();
  assert.equal(await capture('e'), 503);
  link.heal();
  await until(async () => (await capture('f')) === 200);
});
