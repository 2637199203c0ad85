// More clients than a lock's document has places for, on a server that grants few privileges and has damaged documents.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { Long } from 'mongodb';
import { proxy, replicaSet, until } from '../rig/index.mjs';
import { PLACES, queueUp } from './queue.mjs';
import { LONG, scene } from './scene.mjs';

const set = await replicaSet({ auth: true });
after(() => set.stop());

const TICKETS = { '_id.ticket': { $exists: true } };
const FAR_OFF = new Date('2100-01-01');

/** Client `b` holds `x`, and `extra` clients wait behind a full document. */
async function crowded(t, extra, uriOf = ({ uri }) => uri) {
  const stage = await scene(t, set);
  const held = await stage.b.acquire('x', { ttl: LONG });
  return { ...stage, held, ...(await queueUp(t, await uriOf(stage), stage.b, PLACES + extra)) };
}

describe('tickets', { concurrency: 2, timeout: 120_000 }, () => {
  test('need only find, insert and update, and are left for the clean-up index', async (t) => {
    const { held, turns, documents } = await crowded(t, 4, async ({ database }) => {
      const resource = { db: database, collection: 'locks' };
      const privileges = [{ resource, actions: ['find', 'insert', 'update'] }];
      await set.client.db().command({ createRole: database, privileges, roles: [] });
      await set.client.db().command({ createUser: database, pwd: 'secret', roles: [database] });
      const link = await proxy({ ...set, credentials: { username: database, password: 'secret' } });
      t.after(() => link.stop());
      return link.uri(database);
    });
    const stored = await documents.find({ _id: { $type: 'object' } }).toArray();
    assert.equal(stored.length, 5);
    assert.ok(
      stored.every(({ v, purgeAt }) => v === 1 && purgeAt > new Date() && purgeAt < Date.now() + 9e7),
    );

    await held.release();
    await Promise.all(turns);
    await until(async () => !(await documents.findOne({ ...TICKETS, purgeAt: { $gt: new Date() } })));
  });

  test('cost an idle crowd a few change streams, and no write to the document on arrival', async (t) => {
    const { a, b, link, database } = await crowded(t, 8);
    a.acquire('x').catch((error) => assert.equal(error.code, 'CLOSED'));
    await until(async () => (await b.inspect('x')).queued === 9);
    const [join, ...rest] = link.takeCommands();
    assert.deepEqual(join.body.query.tickets, { $exists: false });
    assert.ok(rest.every(({ name, body }) => name !== 'aggregate' && !body.writeConcern?.j));

    const streams = () =>
      set.client
        .db('admin')
        .aggregate([
          { $currentOp: { allUsers: true, idleCursors: true } },
          { $match: { ns: `${database}.locks`, 'cursor.tailable': true } },
        ])
        .toArray();
    await until(async () => (await streams()).length === 3);
  });

  const damages = {
    'tickets with times in the future or of another type': (documents, { first }) =>
      documents.insertMany(
        [FAR_OFF, 'now', null, [new Date(0), FAR_OFF]].map((renewedAt, index) => ({
          _id: { lock: 'x', ticket: first.subtract(index + 1) },
          renewedAt,
        })),
      ),
    'tickets that have lost their fields': (documents) =>
      documents.updateMany(TICKETS, [{ $project: { _id: 1 } }]),
    'tickets and a counter that were deleted': (documents) =>
      documents.deleteMany({ _id: { $type: 'object' } }),
    'a counter that is text': (documents) =>
      documents.updateOne({ _id: { counter: 'x' } }, { $set: { last: 'many' } }),
    'a front that is text': (documents) => documents.updateOne({ _id: 'x' }, { $set: { tickets: 'many' } }),
    'a front past every ticket': (documents) =>
      documents.updateOne({ _id: 'x' }, { $set: { 'tickets.first': Long.MAX_VALUE } }),
    'a keep-alive in the future': (documents) =>
      documents.updateOne(
        { _id: 'x' },
        { $set: { 'tickets.vouchedAt': FAR_OFF, 'tickets.cutoff': FAR_OFF } },
      ),
  };
  for (const [damage, inflict] of Object.entries(damages)) {
    test(`everyone is served in spite of ${damage}`, async (t) => {
      const { a, b, held, turns, documents } = await crowded(t, 3);
      const front = async () => (await documents.findOne({ _id: 'x' }, { promoteLongs: false })).tickets;
      await until(async () => (await front()).first);
      await inflict(documents, await front());
      const newcomer = a.withLock('x', () => {});
      assert.equal((await b.inspect('x')).holders[0].token, held.token);
      await held.release();
      await Promise.all([...turns, newcomer]);
    });
  }
});
