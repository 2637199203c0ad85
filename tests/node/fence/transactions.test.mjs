// Fenced calls inside transactions.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fenced } from 'mongo-locked';
import { until } from '../../rig/index.mjs';
import {
  ABORTED,
  DRIVERS,
  describeEach,
  FENCED,
  INVALID,
  increment,
  LIBRARIES,
  one,
  setUp,
} from './scene.mjs';

const CONFLICT = { codeName: 'WriteConflict' };

describeEach(LIBRARIES, (library) => {
  test('a transaction and a lone call fence each other out', async (t) => {
    const { raw, stale, current, items, session } = await setUp(t, library);
    await raw.insertOne({ _id: 2, n: 0 });
    const transact = (lease, filter) =>
      session.withTransaction(() => fenced(lease, items, { session }).updateOne(filter, increment));
    assert.equal(await transact(current, one), true);
    await assert.rejects(fenced(stale, items).updateOne(one, increment), FENCED);
    // This session is not in a transaction.
    await fenced(current, items, { session }).updateOne({ _id: 2 }, increment);
    await assert.rejects(transact(stale, { _id: 2 }), FENCED);
    assert.deepEqual(await raw.distinct('n'), [1]);
  });

  test('a refused transaction cannot go on or commit, though the error is ignored', async (t) => {
    const { raw, locks, stale, current, items, session } = await setUp(t, library);
    await raw.insertOne({ _id: 2, n: 0 });
    await fenced(current, items).findOne(one);
    const lapsed = await locks.acquire('b', { maxHold: '1s' });
    await until(() => !lapsed.isHeld);
    const released = await locks.withLock('c', (lease) => lease);
    const plainWrite = async () => items.updateOne({ _id: 2 }, increment, { session });

    for (const [lease, call, refusal] of [
      [stale, (at) => at.findOne(one), FENCED],
      [stale, (at) => at.updateOne({ ...one, n: 9 }, increment, { upsert: true }), FENCED],
      [lapsed, (at) => at.findOne(one), { code: 'LOST', reason: 'maxHold' }],
      [released, (at) => at.updateOne(one, increment), { code: 'LOST', message: /released/ }],
      [current, (at) => at.findOne({ n: 0 }), INVALID],
      [current, (at) => at.findOne(one, { upsret: true }), INVALID],
      [current, (at) => at.updateOne(one, { $unset: { _fence: 1 } }), INVALID],
    ]) {
      for (const isFirst of [true, false]) {
        session.startTransaction();
        if (!isFirst) await plainWrite();
        await assert.rejects(call(fenced(lease, items, { session })), refusal);
        await assert.rejects(plainWrite, ABORTED);
        await assert.rejects(session.commitTransaction(), ABORTED);
      }
    }
    assert.deepEqual(await raw.distinct('n'), [0]);
  });

  for (const [kind, call] of Object.entries({
    'a read': (at) => at.findOne(one),
    'a miss': (at) => at.findOne({ ...one, n: 9 }),
    'an idle update': (at) => at.updateOne(one, { $set: { n: 0 } }),
    'an idle pipeline': (at) => at.updateOne(one, [{ $set: { n: 0 } }]),
  })) {
    test(`${kind} conflicts with a successor, though the stamp is its own already`, async (t) => {
      const { stale, current, items, session, other } = await setUp(t, library);
      const calling = (lease, session) => call(fenced(lease, items, { session }));
      await session.withTransaction(() => calling(stale, session));

      session.startTransaction();
      await calling(stale, session);
      other.startTransaction();
      await assert.rejects(calling(current, other), CONFLICT);
      await Promise.all([other.abortTransaction(), session.commitTransaction()]);

      let attempts = 0;
      const overtakenAfterItsSnapshot = session.withTransaction(async () => {
        await items.findOne(one, ...(library.mongoose ? [null] : []), { session });
        if (++attempts === 1) await fenced(current, items).findOne(one);
        await calling(stale, session);
      });
      await assert.rejects(overtakenAfterItsSnapshot, FENCED);
      assert.equal(attempts, 2);
    });
  }

  test('a document that a successor has made since the snapshot refuses the transaction', async (t) => {
    const { stale, current, items, session } = await setUp(t, library);
    for (const [_id, upsert] of [
      [2, false],
      [3, true],
    ]) {
      session.startTransaction();
      await items.updateOne(one, increment, { session });
      await fenced(current, items).findOne({ _id }, { upsert: true });
      await assert.rejects(fenced(stale, items, { session }).findOne({ _id }, { upsert }), FENCED);
      await assert.rejects(session.commitTransaction(), ABORTED);
    }
  });
});

describeEach(DRIVERS.slice(0, 1), (library) => {
  test("an abort that does not reach the server gives the driver's error, so that it retries", async (t) => {
    const { locks, items, session, failNext } = await setUp(t, library);
    const released = await locks.withLock('b', (lease) => lease);
    const errors = [];
    const refused = session.withTransaction(async () => {
      await items.findOne(one, { session });
      if (errors.length === 0) await failNext('update', { closeConnection: true });
      await fenced(released, items, { session })
        .findOne(one)
        .catch((error) => {
          errors.push(error.name);
          throw error;
        });
    });
    await assert.rejects(refused, { code: 'LOST' });
    assert.deepEqual(errors, ['MongoNetworkError', 'LockError']);
  });
});
