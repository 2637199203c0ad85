// A server that crashes forgets what it had not yet written to its journal. `npm run matrix` runs this on
// every version, since they differ in what they acknowledge.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { replicaSet, standalone, until } from '../rig/index.mjs';
import { grantsSurviveCrashes, nothingCountsWhileTheJournalStalls } from './journal.mjs';
import { isWrite, LONG, scene } from './scene.mjs';

/** A test with a deployment of its own, which stops after the test's clients have closed. */
function on(deploy, name, body) {
  test(name, async (t) => {
    const deployment = await deploy();
    try {
      await body(t, deployment);
    } finally {
      t.after(() => deployment.stop());
    }
  });
}

const server = () => standalone({ testCommands: true });
const set = (config) => () => replicaSet({ testCommands: true, config });

describe('the journal', { concurrency: 2 }, () => {
  on(server, 'nothing counts while it stalls on a standalone server', (t, server) =>
    nothingCountsWhileTheJournalStalls(t, server, [server]),
  );

  for (const writeConcernMajorityJournalDefault of [true, false]) {
    const config = { writeConcernMajorityJournalDefault };
    on(set(config), `nothing counts while it stalls on a set with ${JSON.stringify(config)}`, (t, set) =>
      nothingCountsWhileTheJournalStalls(t, set, set.members),
    );
  }

  on(server, 'a lease, a fixed lease and a mark survive a crash', (t, server) =>
    grantsSurviveCrashes(t, server, 3),
  );

  on(server, 'a waiter that starts on a release keeps others out if a crash undoes it', async (t, server) => {
    const { a, b, documents, untilLeases } = await scene(t, server, { timeout: '1m' });
    const holder = await a.acquire('x', { ttl: LONG });
    const waiting = b.acquire('x');
    await untilLeases('x', 2);
    const beforeRelease = await documents.findOne({ _id: 'x' }, { promoteLongs: false });
    await holder.release();
    const successor = await waiting;
    // Whether a crash loses the release is a matter of timing, so this puts back what it would leave.
    await documents.replaceOne({ _id: 'x' }, beforeRelease);

    assert.equal(await a.tryAcquire('x'), null);
    await a.revoke('x', { token: holder.token, now: true });
    assert.deepEqual([await a.tryAcquire('x'), successor.isHeld], [null, true]);
  });

  on(server, 'a client waits for a majority once its server has become a replica set', async (t, server) => {
    const { a, link } = await scene(t, server, { timeout: '1m' });
    const lastConcern = async (name) => {
      await a.acquire(name, { ttl: LONG });
      const { w, j } = link.takeCommands().findLast(isWrite).body.writeConcern;
      return { w, j };
    };
    assert.deepEqual(await lastConcern('before'), { w: 1, j: true });

    await server.crash({ args: ['--replSet=rs', '--oplogSize=256'] });
    const admin = server.client.db();
    await admin.command({ replSetInitiate: { _id: 'rs', members: [{ _id: 0, host: server.hosts[0] }] } });
    await until(async () => (await admin.command({ hello: 1 })).isWritablePrimary);
    assert.deepEqual(await lastConcern('after'), { w: 'majority', j: true });
  });
});
