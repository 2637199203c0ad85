// A call that shares its command with hundreds of others gets the answer that it would get alone.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { standalone, until } from '../rig/index.mjs';
import { acquireAll, countLost, namesOf, tally } from './crowd.mjs';
import { connectPatiently, LONG, scene, survive, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

const NAMES = namesOf(300);
const SOME = NAMES.filter((_, i) => i % 10 === 5);

/** The link is slow enough that calls pile up and share commands. */
async function crowdedScene(t) {
  const stage = await scene(t, server, { timeout: '1 min' });
  stage.link.delayReplies(50);
  return stage;
}

async function takeFixed(locks) {
  const later = new Date(Date.now() + 600_000);
  const outcomes = await tally(NAMES.map((name) => locks.acquireLock(name, later, 'alice')));
  assert.deepEqual(outcomes, { true: NAMES.length });
}

const releaseFixed = (locks, names = NAMES) =>
  Promise.all(names.map((name) => locks.releaseLock(name, 'alice')));

/** The names of the leases whose release failed, with the code and the reason of each. */
async function failedReleases(leases) {
  const outcomes = await Promise.allSettled(leases.map((lease) => lease.release()));
  return outcomes.flatMap(({ reason: error }, i) =>
    error ? [[leases[i].name, error.code, error.reason]] : [],
  );
}

describe('in a batch', { timeout: 300_000 }, () => {
  test('the releases of fixed leases cost no more commands than those of other leases', async (t) => {
    const { a, link } = await crowdedScene(t);
    await takeFixed(a);
    link.takeCommands();
    assert.ok((await releaseFixed(a)).every(Boolean));
    assert.ok(link.commands.length <= 10, `${link.commands.length} commands`);
  });

  test('calls on locks that have no document share commands', async (t) => {
    const { a, link } = await crowdedScene(t);
    assert.ok(!(await releaseFixed(a)).some(Boolean));
    assert.ok(link.commands.length <= 30, `${link.commands.length} commands`);
  });

  test('a fixed lease that was released elsewhere is not released again', async (t) => {
    const { a, b } = await crowdedScene(t);
    await takeFixed(a);
    assert.ok((await releaseFixed(b, SOME)).every(Boolean));
    const answers = await releaseFixed(a);
    assert.deepEqual(
      NAMES.filter((_, i) => !answers[i]),
      SOME,
    );
  });

  test('of two clients that release the same fixed lease, one is told true', async (t) => {
    const { a, b, link, database } = await crowdedScene(t);
    const rival = await connectPatiently(link.uri(database), { timeout: '1 min' });
    await takeFixed(b);
    const [first, second] = await Promise.all([releaseFixed(a), releaseFixed(rival)]);
    await rival.close();
    assert.deepEqual(
      NAMES.filter((_, i) => first[i] === second[i]),
      [],
    );
  });

  const removals = {
    deleted: (documents, _id) => documents.deleteMany({ _id }),
    emptied: (documents, _id) => documents.updateMany({ _id }, { $set: { leases: [] } }),
  };
  for (const [how, remove] of Object.entries(removals))
    for (const [which, names] of Object.entries({ some: SOME, all: NAMES }))
      test(`releases say that their leases were lost when ${which} documents were ${how}`, async (t) => {
        const { a, documents } = await crowdedScene(t);
        const leases = await acquireAll(a, NAMES, LONG);
        await remove(documents, { $in: names });
        assert.deepEqual(
          await failedReleases(leases),
          names.map((name) => [name, 'LOST', 'removed']),
        );
      });

  const endings = {
    revoked: ({ b }, { name, token }) => b.revoke(name, { token }),
    removed: ({ documents }, { name }) => documents.updateOne({ _id: name }, { $pop: { leases: -1 } }),
  };
  for (const [reason, end] of Object.entries(endings))
    test(`of the releases that have a waiter, only one whose lease was ${reason} fails`, async (t) => {
      const stage = await crowdedScene(t);
      const leases = await acquireAll(stage.a, NAMES, LONG);
      const successors = SOME.map((name) =>
        stage.b.withLock(name, { wait: 'forever' }, ({ previous }) => previous?.reason ?? 'released'),
      );
      const countQueues = () => stage.documents.countDocuments({ 'leases.1': { $exists: true } });
      await until(async () => (await countQueues()) === SOME.length);
      await end(stage, leases[155]);
      assert.deepEqual(await failedReleases(leases), [[NAMES[155], 'LOST', reason]]);
      assert.equal((await tally(successors)).released, SOME.length - (reason === 'revoked' ? 1 : 0));
    });

  const refuse = ({ database }, name) =>
    server.client.db(database).command({
      collMod: 'locks',
      validator: { $or: [{ _id: { $ne: name } }, { writtenAt: { $lte: new Date() } }] },
    });

  test('a document that the server refuses costs no other lock its lease', async (t) => {
    const stage = await crowdedScene(t);
    const leases = await acquireAll(stage.a, NAMES, TTL * 3);
    await refuse(stage, NAMES[150]);
    await survive(leases, TTL * 3.5);
    assert.deepEqual([countLost(leases), leases[150].isHeld], [1, false]);
  });

  test("a document that the server refuses fails no other lock's release", async (t) => {
    const stage = await crowdedScene(t);
    const leases = await acquireAll(stage.a, NAMES, LONG);
    await refuse(stage, NAMES[150]);
    assert.deepEqual(await failedReleases(leases), [[NAMES[150], 'INCOMPATIBLE', undefined]]);
  });
});
