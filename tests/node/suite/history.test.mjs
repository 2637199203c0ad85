// What a history costs on a real server, and what it says when one of its writes is lost.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, standalone, until } from '../../rig/index.mjs';
import { outcomesOf, PATIENT } from './support.mjs';

const server = await standalone();
after(() => server.stop());

async function scene(t, database) {
  const link = await proxy(server);
  const options = { ...PATIENT, createIndexes: false };
  const [locks, other] = [
    await connect(link.uri(database), options),
    await connect(server.uri(database), options),
  ];
  t.after(async () => {
    link.heal();
    await Promise.all([locks.close({ timeout: '1s' }), other.close()]);
    await link.stop();
  });
  return { link, locks, other };
}

test('a run that has released has not died, although its history never heard of its end', async (t) => {
  const { link, locks, other } = await scene(t, 'lost_write');
  const endsRun = ({ body }) =>
    JSON.stringify(body).includes('succeeded') && !JSON.stringify(body).includes('leases');
  let held = 0;
  const holdEach = () => link.holdNext(endsRun).then(() => ++held && holdEach());
  holdEach();
  await locks.withLock('plain', { history: true }, () => {});
  await locks.once('ticked', { every: '3650 days' }, () => {});
  assert.ok(held >= 2);
  for (const name of ['plain', 'ticked']) {
    await until(async () => (await other.getLockStatus(name)) === 'available');
    assert.deepEqual(await outcomesOf(other, name), ['succeeded']);
  }
});

test('runs that overlap on a semaphore take two writes each for their history, and no read', async (t) => {
  const { link, locks, other } = await scene(t, 'backlog');
  const run = (client) => client.withLock('x', { limit: 100, history: true }, () => {});
  await run(locks);
  link.takeCommands();
  for (let round = 0; round < 10; round++) await Promise.all([locks, other].map(run));
  const ofHistory = link.commands.filter(({ body }) => JSON.stringify(body).includes('"history":"x"'));
  assert.deepEqual(
    ofHistory.map(({ name }) => name),
    Array(20).fill('update'),
  );
  assert.deepEqual(await outcomesOf(other, 'x'), Array(20).fill('succeeded'));
});
