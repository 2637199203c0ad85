// A replica set of one that blocks writes, reports errors, and grants few privileges.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, replicaSet, until } from '../rig/index.mjs';
import { failCommands, LONG, scene, survive, TTL, untilLost } from './scene.mjs';

const set = await replicaSet({ auth: true, testCommands: true });
after(() => set.stop());

const NO_MAJORITY = { code: 64, errmsg: 'waiting for replication timed out', errInfo: { wtimeout: true } };

const acquireMany = (locks, count, ttl) =>
  Promise.all(Array.from({ length: count }, (_, i) => locks.acquire(`x${i}`, { ttl })));

const isBatch = ({ body }) => body.updates?.[0].multi;
const isWatch = ({ body }) => body.pipeline?.[0].$changeStream;

// The server has one such failpoint, so these take turns.
describe('an error from the server', () => {
  test('a grant that no majority acknowledged is no grant', async (t) => {
    const stage = await scene(t, set, { timeout: '2s' });
    const failCommand = { failCommands: ['findAndModify'], writeConcernError: NO_MAJORITY };
    const mend = await failCommands(set, stage, failCommand);
    await assert.rejects(stage.a.tryAcquire('x', { ttl: LONG }), {
      code: 'UNAVAILABLE',
      message: /majority/,
    });
    await mend();
    await stage.untilLeases('x', 0);
  });

  test('a batch of renewals that says ok with a write-concern error renews nothing', async (t) => {
    const stage = await scene(t, set);
    const leases = await acquireMany(stage.a, 10, TTL);
    const failCommand = { failCommands: ['findAndModify', 'update'], writeConcernError: NO_MAJORITY };
    t.after(await failCommands(set, stage, failCommand));
    await Promise.all(leases.map(untilLost));
    assert.ok(stage.link.commands.some(isBatch));
  });

  test('a waiter rides out a shutdown that interrupts its log-in', async (t) => {
    const stage = await scene(t, set);
    const first = await stage.b.acquire('x', { ttl: LONG });
    const waiting = stage.a.acquire('x', { ttl: TTL }).catch((error) => error);
    await until(() => stage.link.commands.some(isWatch));
    const mend = await failCommands(set, stage, { failCommands: ['saslContinue'], errorCode: 91 });
    stage.link.disconnect();
    await until(async () =>
      (await stage.leases('x')).every((l) => l.holder === 'b' || l.expiresAt < Date.now()),
    );
    await mend();
    await first.release();
    assert.equal((await waiting).isHeld, true, (await waiting).message);
  });
});

describe('a server in the way', { concurrency: true, timeout: 120_000 }, () => {
  test('a blocked document costs the rest of its batch nothing', async (t) => {
    const { a, link, documents } = await scene(t, set);
    const [blocked, ...others] = await acquireMany(a, 20, TTL * 2);
    const session = set.client.startSession();
    await session.withTransaction(async () => {
      await documents.updateOne({ _id: blocked.name }, { $set: { by: 'a stranger' } }, { session });
      await untilLost(blocked);
      assert.ok(await survive(others, TTL));
    });
    assert.ok(link.commands.some(isBatch));
    assert.ok(link.commands.every(({ body }) => !('txnNumber' in body)));
  });

  test('a lease that is gone from a batch is noticed, though its document still matches', async (t) => {
    const { a, link, documents } = await scene(t, set);
    const [gone, ...others] = await acquireMany(a, 10, TTL * 2);
    await documents.updateOne({ _id: gone.name }, { $set: { leases: [] } });
    await untilLost(gone);
    assert.equal(gone.signal.reason.reason, 'removed');
    assert.ok(others.every((lease) => lease.isHeld));
    assert.ok(link.commands.some(isBatch));
  });

  test('a user who may only find, insert and update can lock and wait, after one warning', async (t) => {
    const { b, database, documents, untilLeases } = await scene(t, set);
    const privileges = [
      { resource: { db: database, collection: 'locks' }, actions: ['find', 'insert', 'update'] },
    ];
    await set.client.db().command({ createRole: database, privileges, roles: [] });
    await set.client.db().command({ createUser: database, pwd: 'secret', roles: [database] });
    await documents.drop();
    const warnings = [];
    process.on('warning', ({ name, message }) => name === 'MongoLockedWarning' && warnings.push(message));

    const link = await proxy({ ...set, credentials: { username: database, password: 'secret' } });
    const modest = await connect(link.uri(database));
    t.after(() => modest.close().then(() => link.stop()));
    const first = await b.acquire('x', { ttl: LONG });
    const waiting = modest.acquire('x', { ttl: TTL });
    await untilLeases('x', 2);
    await until(() => link.commands.some(isWatch));
    await first.release();
    assert.ok(await survive(await waiting, TTL));
    await (await waiting).release();

    assert.equal(await modest.acquireLock('x', new Date(Date.now() + 60_000), 1), true);
    assert.equal(await modest.releaseLock('x', 1), true);
    assert.equal(warnings.length, 1);
    assert.match(warnings[0], /TTL index.* to execute createIndexes: "locks" \(code 13\)$/);
  });

  /** Client `a` waits on `names`, and its stream is up. */
  async function waitingScene(t, names) {
    const stage = await scene(t, set);
    const held = await Promise.all(names.map((name) => stage.b.acquire(name, { ttl: LONG })));
    const waiting = Promise.all(names.map((name) => stage.a.acquire(name, { ttl: LONG })));
    await until(() => stage.link.commands.some(({ name }) => name === 'getMore'));
    const handOver = () => Promise.all(held.map((lease) => lease.release())).then(() => waiting);
    return { ...stage, held, waiting, handOver };
  }

  test('a client keeps one change stream for all its waiters, and none without', async (t) => {
    const { link, handOver } = await waitingScene(t, ['x', 'y', 'z']);
    await handOver();
    await until(() => link.commands.some(({ name }) => name === 'killCursors'));
    assert.equal(link.commands.filter(isWatch).length, 1);
  });

  // One name only, since a batch of renewals is followed by a read of its own.
  async function listeningScene(t) {
    const stage = await waitingScene(t, ['x']);
    const sent = (command) => stage.link.commands.filter(({ name }) => name === command);
    // By its second heartbeat, the read that follows the opening of the stream is over.
    await until(() => sent('getMore').length > 2);
    stage.link.takeCommands();
    return { ...stage, sent };
  }

  test('a change event starts a waiter without a read', async (t) => {
    const { sent, handOver } = await listeningScene(t);
    await until(() => sent('findAndModify').length > 0, { what: 'a renewal' });
    const [lease] = await handOver();
    assert.deepEqual([lease.previous, sent('find')], [null, []]);
  });

  test('a waiter that a change event wakes still learns of a revocation', async (t) => {
    const { b, held, waiting } = await listeningScene(t);
    await b.revoke('x', { token: held[0].token, now: true });
    assert.equal((await waiting)[0].previous?.reason, 'revoked');
  });

  test('a change stream that has gone silent only delays a waiter', async (t) => {
    const { link, handOver } = await waitingScene(t, ['x']);
    link.delayReplies(600_000, 'getMore');
    await link.dropNextReply('getMore');
    assert.ok((await handOver())[0].isHeld);
  });

  test('a change stream that breaks is opened again', async (t) => {
    const { link, database, handOver } = await waitingScene(t, ['x']);
    const { getMore } = link.takeCommands().find(({ name }) => name === 'getMore').body;
    await set.client.db(database).command({ killCursors: 'locks', cursors: [getMore] });
    await until(() => link.commands.some(isWatch));
    assert.ok((await handOver())[0].isHeld);
  });
});
