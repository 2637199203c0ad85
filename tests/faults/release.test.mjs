// A plain release is answered before it is on disk. Everybody sees it at once, and its client repeats it if it is undone.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, describe, test } from 'node:test';
import { replicaSet, spawnChild, standalone, until } from '../rig/index.mjs';
import { inAnHour } from './journal.mjs';
import { isConfirmation, LONG, scene } from './scene.mjs';

const [server, set] = await Promise.all(
  [standalone, replicaSet].map((start) => start({ testCommands: true })),
);
after(() => Promise.all([server.stop(), set.stop()]));

const PATIENT = { timeout: '1 min' };
const NAMES = ['mutex', 'semaphore', 'shared', 'fixed'];

/** Takes one lock of each kind, and gives the function that releases them all. */
async function takeEach(locks) {
  const leases = await Promise.all([
    locks.acquire('mutex', { ttl: LONG }),
    locks.acquire('semaphore', { ttl: LONG, limit: 3 }),
    locks.acquire('shared', { ttl: LONG, shared: true }),
  ]);
  assert.ok(await locks.acquireLock('fixed', inAnHour(), 'me'));
  return async () => {
    await Promise.all(leases.map((lease) => lease.release()));
    assert.ok(await locks.releaseLock('fixed', 'me'));
  };
}

for (const [topology, deployment, disk] of [
  ['a standalone server', server, server],
  ['a replica set', set, set.members[0]],
]) {
  describe(`while the journal of ${topology} stalls`, () => {
    test('releases are answered and shown to other clients, and closing waits for the disk', async (t) => {
      const { a, b, link } = await scene(t, deployment, PATIENT);
      const release = await takeEach(a);
      const resume = await disk.stallJournal();
      let isClosed = false;
      try {
        await release();
        for (const name of NAMES) assert.equal(await b.getLockStatus(name), 'available');
        for await (const { holders } of b.list()) assert.deepEqual(holders, []);
        a.close().then(() => {
          isClosed = true;
        });
        await until(() => link.commands.some(isConfirmation), { what: 'a confirmation' });
        await b.inspect('mutex');
        assert.equal(isClosed, false);
      } finally {
        await resume();
      }
      await until(() => isClosed, { what: 'the client to close' });
    });

    test('a client that was refused a moment ago is not refused after the release', async (t) => {
      const { a, b, untilLeases } = await scene(t, deployment, PATIENT);
      const lease = await a.acquire('x', { ttl: LONG });
      assert.equal(await b.tryAcquire('x'), null);
      const resume = await disk.stallJournal();
      let next;
      try {
        await lease.release();
        next = b.tryAcquire('x');
        await Promise.race([next, untilLeases('x', 1)]);
      } finally {
        await resume();
      }
      assert.ok((await next)?.token > lease.token);
    });
  });
}

test('a client repeats the releases that a crash has undone', async (t) => {
  const { a, b, link, leases, untilLeases } = await scene(t, server, PATIENT);
  const release = await takeEach(a);
  await server.stallJournal();
  link.delayRequests(60_000, isConfirmation);
  await release();
  link.cut();
  await server.crash();
  assert.equal((await leases('fixed')).length, 1);

  link.heal();
  for (const name of NAMES) {
    await untilLeases(name, 0);
    assert.equal((await b.inspect(name)).previous, null);
  }
});

test('closing warns of a release that it could not confirm', async (t) => {
  const { a, link } = await scene(t, server, { timeout: '2s' });
  const lease = await a.acquire('unsure');
  link.delayRequests(60_000, isConfirmation);
  await lease.release();
  const warned = once(process, 'warning');
  await a.close();
  assert.match((await warned)[0].message, /could not confirm.*"unsure"/);
});

for (const runtime of ['native', 'wasm']) {
  test(`a program that ends after a release leaves it on disk (${runtime})`, async (t) => {
    const { link, database } = await scene(t, server);
    const program = `import { connect } from 'mongo-locked'; await (await connect(process.argv[1])).withLock('x', () => {});`;
    const child = spawnChild(
      process.execPath,
      ['--input-type=module', '--eval', program, link.uri(database)],
      {
        env: { MONGO_LOCKED_RUNTIME: runtime },
      },
    );
    assert.equal((await child.exit()).code, 0);
    const last = link.commands.findLast(({ name }) => name === 'update');
    assert.deepEqual([last.body.updates[0].q._id, last.body.writeConcern.j], ['x', true]);
  });
}
