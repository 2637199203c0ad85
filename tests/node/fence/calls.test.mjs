// Fenced reads and updates of one document, outside a transaction.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fenced } from 'mongo-locked';
import { ObjectId } from 'mongodb';
import { DRIVERS, describeEach, FENCED, INVALID, increment, LIBRARIES, one, setUp } from './scene.mjs';

describeEach(LIBRARIES, (library) => {
  for (const name of ['a', 'constructor', '__proto__', '0', '$a.b%\0订单']) {
    test(`a read fences out the earlier holder of ${JSON.stringify(name)}`, async (t) => {
      const { raw, stale, current, items } = await setUp(t, library, name);
      assert.equal(await fenced(stale, items).updateOne(one, increment), true);
      assert.equal(JSON.stringify(await fenced(current, items).findOne(one)), '{"_id":1,"n":1}');

      const before = await raw.findOne();
      await assert.rejects(fenced(stale, items).updateOne(one, increment), { ...FENCED, lock: name });
      await assert.rejects(fenced(stale, items).updateOne(one, [{ $set: { n: 9 } }]), FENCED);
      await assert.rejects(fenced(stale, items).findOne(one), FENCED);
      assert.equal(await fenced(stale, items).updateOne({ _id: 2 }, increment), false);
      assert.equal(await fenced(stale, items).findOne({ _id: 2 }), null);
      assert.deepEqual(await raw.find().toArray(), [before]);
    });
  }

  test('every kind of update stamps, and a stale upsert makes no second document', async (t) => {
    const { raw, stale, current, items } = await setUp(t, library);
    const upsert = { upsert: true };
    assert.equal(await fenced(current, items).updateOne(one, { $set: { n: 1 } }, upsert), true);
    assert.equal(
      await fenced(current, items).updateOne({ _id: 2 }, { $setOnInsert: { n: 2 } }, upsert),
      true,
    );
    assert.equal(await fenced(current, items).updateOne({ _id: 3 }, [{ $set: { n: 3 } }], upsert), true);
    assert.equal((await fenced(current, items).findOne({ _id: 4, n: 4 }, upsert)).n, 4);
    for (const _id of [1, 2, 3, 4]) {
      await assert.rejects(fenced(stale, items).updateOne({ _id }, increment, upsert), FENCED);
    }
    const _fence = { '@a': BigInt(current.token) };
    assert.deepEqual(
      await raw.find({}, { useBigInt64: true }).toArray(),
      [1, 2, 3, 4].map((n) => ({ _id: n, n, _fence })),
    );
  });

  for (const [identity, filter] of Object.entries({
    _id: { _id: 1, n: 1 },
    '$eq in $and': { $and: [{ _id: { $eq: 1 } }, { n: 1 }] },
    'a unique index': { sku: 'tea', n: 1 },
    'the second of two unique indexes': { n: 7, sku: 'tea' },
  })) {
    test(`a miss stamps the document that the filter identifies by ${identity}`, async (t) => {
      for (const miss of [(at) => at.findOne(filter), (at) => at.updateOne(filter, increment)]) {
        const { raw, stale, current, items } = await setUp(t, library);
        await raw.updateOne(one, { $set: { sku: 'tea' } });
        await raw.insertOne({ _id: 0, sku: 'rum', n: 1 });
        if (filter.n === 7) await raw.createIndex({ n: 1 }, { unique: true });
        await raw.createIndex({ sku: 1 }, { unique: true });
        assert.ok(!(await miss(fenced(current, items))));
        await assert.rejects(fenced(stale, items).updateOne(one, increment), FENCED);
        await assert.rejects(miss(fenced(stale, items)), FENCED);
        assert.deepEqual(await raw.distinct('_id', { _fence: { $exists: true }, n: 0 }), [1]);
      }
    });
  }

  test('an update takes arrayFilters', async (t) => {
    const { raw, current, items } = await setUp(t, library);
    await raw.updateOne(one, { $set: { sizes: [1, 2] } });
    const options = { arrayFilters: [{ size: 2 }], runValidators: true };
    assert.ok(await fenced(current, items).updateOne(one, { $set: { 'sizes.$[size]': 3 } }, options));
    assert.deepEqual((await raw.findOne()).sizes, [1, 3]);
  });

  test('each lock has its own stamp', async (t) => {
    const { raw, locks, current, items } = await setUp(t, library);
    await locks.withLock('b', (lease) => fenced(lease, items).updateOne(one, increment));
    assert.equal(await fenced(current, items).updateOne(one, increment), true);
    assert.deepEqual(Object.keys((await raw.findOne())._fence), ['@b', '@a']);
  });

  test('an update may not touch the stamps', async (t) => {
    const { raw, current, items } = await setUp(t, library);
    await fenced(current, items).findOne(one);
    const before = await raw.findOne();
    for (const path of ['_fence', '_fence.@a', '_fence.@b']) {
      for (const update of [
        { $set: { [path]: 1 } },
        { $setOnInsert: { [path]: 1 } },
        { $unset: { [path]: 1 } },
        { $unset: new Map([[path, 1]]) },
        { $min: { [path]: 1 }, ...increment },
        { $rename: { [path]: 'n' } },
        { $rename: { n: path } },
        [{ $set: { [path]: 1 } }],
        [{ $set: { n: 1 } }, { $addFields: { [path]: '$$REMOVE' } }],
        [{ $unset: path }],
        [{ $unset: ['n', path] }],
      ]) {
        await assert.rejects(fenced(current, items).updateOne(one, update), {
          ...INVALID,
          message: /_fence/,
        });
      }
    }
    assert.deepEqual(await raw.findOne(), before);
    const lookalikes = [{ $set: { _fenced: 1, 'a._fence': 1, sku: '_fence' } }];
    assert.equal(await fenced(current, items).updateOne(one, lookalikes), true);
  });

  test('misuse changes nothing', async (t) => {
    const { raw, locks, current, items, session } = await setUp(t, library);
    const guarded = fenced(current, items);
    for (const update of [undefined, {}, { n: 1 }, { $set: 1 }, [{ $replaceWith: { n: 1 } }], [null]]) {
      await assert.rejects(guarded.updateOne(one, update), INVALID);
    }
    for (const filter of [undefined, 1, [], new ObjectId(), new Map([['_id', 2]])]) {
      await assert.rejects(guarded.updateOne(filter, increment), INVALID);
    }
    await assert.rejects(guarded.findOne(one, { session }), {
      ...INVALID,
      message: /fenced\(lease, collection, \{ session \}\)/,
    });
    assert.throws(() => fenced(current, 'items'), INVALID);
    assert.throws(() => fenced(null, items), INVALID);
    for (const options of [session, { session: {} }, { sesion: session }]) {
      assert.throws(() => fenced(current, items, options), { ...INVALID, message: /session/ });
    }
    for (const kind of [{ shared: true }, { limit: 2 }]) {
      await locks.withLock('b', kind, (lease) => {
        assert.throws(() => fenced(lease, items), { ...INVALID, message: /exclusive/ });
      });
    }
    assert.deepEqual(await raw.findOne(), { ...one, n: 0 });
  });
});

describeEach(DRIVERS, (library) => {
  test('an upsert that a later holder overtakes on its way is refused', async (t) => {
    const { raw, stale, current } = await setUp(t, library);
    const slow = Object.create(raw);
    slow.updateOne = async (filter, update, options) => {
      if (options.upsert) await fenced(current, raw).findOne({ _id: 2 }, { upsert: true });
      return raw.updateOne(filter, update, options);
    };
    await assert.rejects(fenced(stale, slow).updateOne({ _id: 2 }, increment, { upsert: true }), FENCED);
    // A collision that is not the fence's doing stays the driver's error.
    await assert.rejects(fenced(current, raw).updateOne({ ...one, n: 7 }, increment, { upsert: true }), {
      code: 11000,
    });
  });

  test('a stale write that lands between a miss and its stamp is seen', async (t) => {
    const { raw, stale, current } = await setUp(t, library);
    const slow = Object.create(raw);
    slow.updateOne = async (...args) => {
      await fenced(stale, raw).updateOne(one, increment);
      return raw.updateOne(...args);
    };
    assert.deepEqual(await fenced(current, slow).findOne({ ...one, n: 1 }), { ...one, n: 1 });
  });
});
