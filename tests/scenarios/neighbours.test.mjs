// What one process does in a collection is not mistaken for something else by another.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { connect } from 'mongo-locked';
import { commandLine, rows } from '../cli/cli.mjs';
import { PLACES, queueUp } from '../faults/queue.mjs';
import { replicaSet, standalone } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';

const LONG = 3_600_000;
const servers = { standalone: await standalone(), 'replica set': await replicaSet() };
after(() => Promise.all(Object.values(servers).map((server) => server.stop())));

// Joins to new names take a shortcut that needs a run of them, so a race for one name does not reach it.
for (const [topology, server] of Object.entries(servers)) {
  test(`${topology}: a burst of new names has one winner each`, async (t) => {
    const workers = await startWorkers(t, server.uri(), mixed(2));
    const wins = (worker, name) =>
      worker.call('acquire', { name, ttl: LONG, wait: 0 }).then(
        () => true,
        (error) => (error.code === 'BUSY' ? false : Promise.reject(error)),
      );
    const tryAll = (worker, prefix) =>
      Promise.all(Array.from({ length: 100 }, (_, index) => wins(worker, `${prefix} ${index}`)));

    for (const [index, worker] of workers.entries()) {
      for (const prefix of [`warm ${index}`, `own ${index}`]) {
        assert.deepEqual(await tryAll(worker, prefix), Array(100).fill(true));
      }
    }
    const [ofOne, ofOther] = await Promise.all(workers.map((worker) => tryAll(worker, 'raced')));
    assert.deepEqual(
      ofOne,
      ofOther.map((won) => !won),
    );
    for (const [index, worker] of workers.entries()) {
      assert.deepEqual(await tryAll(worker, `own ${1 - index}`), Array(100).fill(false));
    }
  });
}

test('tickets, histories and values are not taken for locks, nor a handle for an owner', async (t) => {
  const uri = servers.standalone.uri();
  const [locks, cli] = [await connect(uri), commandLine(t, uri)];
  t.after(() => locks.close());
  await locks.once('job', { cron: '@every 3650 days' }, () => {});
  await locks.once('value', { remember: LONG, share: true }, () => 1);
  const handle = await (await locks.acquire('wanted')).detach({ ttl: LONG });
  await queueUp(t, uri, locks, PLACES + 1, 'wanted');

  assert.equal(await locks.releaseLock('wanted', handle), false);
  const listed = async () => {
    const { code, stdout } = await cli('list');
    return [code, rows(stdout).map((row) => row.NAME)];
  };
  assert.deepEqual(await listed(), [0, ['wanted']]);
  assert.deepEqual(await locks.withLock(['job', 'value'], listed), [0, ['job', 'value', 'wanted']]);
  assert.equal((await cli('doctor')).code, 0);
});
