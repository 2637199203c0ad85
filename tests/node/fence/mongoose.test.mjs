// Fencing through a Mongoose model, and through the documents that it gives.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fenced } from 'mongo-locked';
import { ABORTED, describeEach, FENCED, INVALID, increment, MONGOOSES, one, setUp } from './scene.mjs';

/** A model of the items, after `prepare` has had its schema. */
function itemsWith({ connection }, fields, prepare = () => {}, options = {}) {
  const schema = new connection.base.Schema({ _id: Number, n: Number, _fence: Object, ...fields }, options);
  prepare(schema);
  return connection.model('special', schema, 'items');
}

describeEach(MONGOOSES, (library) => {
  for (const [obstacle, fields, prepare] of [
    ['an immutable stamp', { _fence: { type: Object, immutable: true } }],
    ['a stamp with a default', { _fence: { type: Object, default: {} } }],
    [
      'a hook that rewrites the update',
      {},
      (schema) =>
        schema.pre(['updateOne', 'findOneAndUpdate'], function () {
          this.setUpdate({ $set: { n: 5 } });
        }),
    ],
  ]) {
    test(`a model with ${obstacle} is stamped all the same`, async (t) => {
      const place = await setUp(t, library);
      const Item = itemsWith(place, fields, prepare, { strict: true });
      const [stale, current] = [fenced(place.stale, Item), fenced(place.current, Item)];
      assert.ok(await current.updateOne(one, increment));
      assert.ok(await current.updateOne({ _id: 2 }, increment, { upsert: true }));
      assert.ok(await current.findOne({ _id: 3 }, { upsert: true }));
      await place.raw.insertMany([{ _id: 4 }, { _id: 5 }]);
      assert.ok(await current.findOne({ _id: 4 }));
      assert.ok(await current.updateOne({ _id: 5 }, { $set: { notInSchema: 1 } }));
      for (const _id of [1, 2, 3, 4, 5]) await assert.rejects(stale.updateOne({ _id }, increment), FENCED);
    });
  }

  test('a hook that answers in place of the server is refused, since nothing was stamped', async (t) => {
    const place = await setUp(t, library);
    const Item = itemsWith(place, {}, (schema) =>
      schema.pre(['findOne', 'updateOne'], () => {
        throw library.mongoose.skipMiddlewareFunction({
          acknowledged: true,
          matchedCount: 1,
          upsertedCount: 0,
        });
      }),
    );
    const refusal = { ...INVALID, message: /stamp/ };
    await assert.rejects(fenced(place.current, Item).findOne(one), refusal);
    await assert.rejects(fenced(place.current, Item).updateOne(one, increment), refusal);
  });

  test("a read runs the model's findOne hooks once, and keeps to their filter", async (t) => {
    const place = await setUp(t, library);
    const seen = [];
    const fields = { tenant: { type: String, default: 'nobody' }, unit: { type: String, default: 'kg' } };
    const Item = itemsWith(place, fields, (schema) => {
      schema.pre('findOne', function () {
        this.where({ tenant: 'ours' });
      });
      schema.post('findOne', (item) => void seen.push(item?._id));
    });
    await place.raw.insertOne({ _id: 2, tenant: 'ours' });
    const items = fenced(place.current, Item);
    assert.equal(await items.findOne(one), null);
    assert.ok((await items.findOne({ _id: '2' })) instanceof Item);
    assert.equal((await items.findOne({ _id: 3 }, { upsert: true })).tenant, 'ours');
    assert.deepEqual(seen, [undefined, 2, 3]);
    assert.equal((await place.raw.findOne({ _id: 3 })).unit, 'kg');
    // An earlier holder must not bring the hidden document into view either.
    await assert.rejects(fenced(place.stale, Item).updateOne(one, { $set: { tenant: 'ours' } }), FENCED);
  });

  test('a read also keeps to the filter of a findOneAndUpdate hook, and to a hook that selects', async (t) => {
    const place = await setUp(t, library);
    const Item = itemsWith(place, { tenant: String }, (schema) => {
      schema.pre('findOne', function () {
        this.and([{ n: 0 }]).select('n');
      });
      schema.pre('findOneAndUpdate', function () {
        this.and([{ tenant: 'ours' }]);
      });
    });
    await place.raw.insertMany([
      { _id: 2, n: 0, tenant: 'ours' },
      { _id: 3, n: 1, tenant: 'ours' },
    ]);
    const found = await Promise.all([1, 2, 3].map((_id) => fenced(place.current, Item).findOne({ _id })));
    assert.equal(JSON.stringify(found), '[null,{"_id":2,"n":0},null]');
  });

  test('a read that creates runs a setter once, and saving its result keeps the stamps', async (t) => {
    const place = await setUp(t, library);
    const _id = { type: Number, set: (id) => id * 10 };
    const Item = itemsWith(place, { _id, _fence: { type: Object, default: {} } });
    const item = await fenced(place.current, Item).findOne({ _id: 2 }, { upsert: true });
    assert.equal(item._id, 20);
    assert.deepEqual(item.getChanges(), {});
    await assert.rejects(fenced(place.stale, Item).updateOne({ _id: 2 }, increment), FENCED);
  });

  test("an update runs the model's validators if it is asked to", async (t) => {
    const place = await setUp(t, library);
    const items = fenced(place.current, itemsWith(place, { n: { type: Number, min: 0 } }));
    const negative = (runValidators) => items.updateOne(one, { $set: { n: -1 } }, { runValidators });
    await assert.rejects(negative(true), { name: 'ValidationError' });
    assert.deepEqual(await place.raw.findOne(), { ...one, n: 0 });
    assert.equal(await negative(false), true);
  });

  test('a model keeps its casting, strictness and timestamps, and must declare the stamps', async (t) => {
    const { stale, current, model } = await setUp(t, library);
    assert.throws(() => fenced(current, model('bare', { n: Number })), {
      ...INVALID,
      message: /_fence: Object/,
    });

    const Order = model(
      'order',
      { n: Number, _fence: { type: Object, select: false } },
      { timestamps: true },
    );
    const { id, updatedAt } = await Order.create({ n: 0 });
    const orders = fenced(current, Order);
    assert.deepEqual((await orders.findOne({ _id: id })).updatedAt, updatedAt);
    await assert.rejects(fenced(stale, Order).updateOne({ _id: id }, increment), FENCED);
    await assert.rejects(orders.updateOne({ _id: id }, { $set: { admin: true } }), {
      name: 'StrictModeError',
    });
    await orders.updateOne({ _id: id }, { $set: { n: '5' } });
    assert.equal((await Order.findById(id).lean()).n, 5);
  });

  test('a hook may not touch the stamps either', async (t) => {
    const place = await setUp(t, library);
    const Item = itemsWith(place, {}, (schema) =>
      schema.pre('updateOne', function () {
        this.setUpdate({ $unset: { _fence: 1 } });
      }),
    );
    await assert.rejects(fenced(place.current, Item).updateOne(one, increment), INVALID);
  });

  test('a filter counts as the model sends it', async (t) => {
    const { raw, current, items } = await setUp(t, library);
    await raw.createIndex({ notInSchema: 1 }, { unique: true });
    await assert.rejects(fenced(current, items).updateOne({ notInSchema: 1 }, increment), INVALID);
    assert.deepEqual(await raw.findOne(), { ...one, n: 0 });
  });

  test("the first call waits for the schema's unique index", async (t) => {
    const { current, model } = await setUp(t, library);
    const Order = model('order', { number: { type: Number, unique: true }, _fence: Object });
    assert.equal((await fenced(current, Order).findOne({ number: 7 }, { upsert: true })).number, 7);
  });

  test("an index counts only if it has the schema's collation", async (t) => {
    const place = await setUp(t, library);
    const collation = { locale: 'en', strength: 2 };
    const items = fenced(
      place.current,
      itemsWith(place, { sku: String }, undefined, { collation, autoCreate: false }),
    );
    await place.raw.updateOne(one, { $set: { sku: 'tea' } });
    await place.raw.createIndex({ sku: 1 }, { unique: true });
    await place.raw.createIndex({ sku: 1 }, { unique: true, name: 'finer', collation: { locale: 'en' } });
    await assert.rejects(items.findOne({ sku: 'TEA' }), { ...INVALID, message: /collation/ });
    await place.raw.createIndex({ sku: 1 }, { unique: true, name: 'same', collation });
    assert.equal((await items.findOne({ sku: 'TEA' }))._id, 1);
  });

  for (const [way, write] of Object.entries({
    save: (item) => item.set({ n: 5 }).save(),
    'save of a clone': (item) => item.$clone().set({ n: 5 }).save(),
    'save from a subdocument': (item) => item.parts[0].set({ size: 5 }).ownerDocument().save(),
    'save with a new version': (item) => item.set({ parts: [] }).save(),
    updateOne: (item) => item.updateOne(increment).exec(),
    deleteOne: (item) => item.deleteOne().exec(),
  })) {
    test(`a document's ${way} is fenced`, async (t) => {
      const place = await setUp(t, library);
      const { raw, stale, current } = place;
      const Item = itemsWith(place, { parts: [{ _id: false, size: Number }] });
      await raw.updateOne(one, { $set: { parts: [{ size: 1 }], __v: 0 } });
      const read = (lease) => fenced(lease, Item).findOne(one);
      const [late, lateInTransaction, item] = [await read(stale), await read(stale), await read(current)];

      const before = await raw.findOne();
      await assert.rejects(write(late), FENCED);
      await assert.rejects(
        place.connection.transaction(async () => {
          await assert.rejects(write(lateInTransaction), FENCED);
          await assert.rejects(Item.updateOne(one, increment).exec(), ABORTED);
          throw new RangeError();
        }),
        RangeError,
      );
      assert.deepEqual(await raw.findOne(), before);

      assert.equal((await place.commandsOf(() => write(item))).length, 1);
      assert.notDeepEqual(await raw.findOne(), before);
    });
  }

  test('a document cannot drop the stamps, be saved in bulk over a successor, or outlast its lease', async (t) => {
    const { raw, locks, stale, current, items } = await setUp(t, library);
    const late = await fenced(stale, items).findOne(one);
    const item = await fenced(current, items).findOne(one);
    const released = await locks.withLock('b', (lease) => fenced(lease, items).findOne(one));

    const before = await raw.findOne();
    await assert.rejects(items.bulkSave([late.set({ n: 5 })]), { name: 'MongooseBulkSaveIncompleteError' });
    await assert.rejects(released.set({ n: 5 }).save(), { code: 'LOST', message: /released/ });
    await assert.rejects(item.replaceOne({ n: 5 }).exec(), INVALID);
    await assert.rejects(item.updateOne({ $unset: { _fence: 1 } }).exec(), INVALID);
    await assert.rejects(
      item
        .$clone()
        .set({ _fence: { a: 1 } })
        .save(),
      INVALID,
    );
    await assert.rejects(Object.assign(late, { isNew: true }).save(), INVALID);
    assert.deepEqual(await raw.findOne(), before);

    await items.bulkSave([item.set({ n: 5 })]);
    await item.save();
    await item.overwrite({ n: 6 }).save();
    assert.deepEqual(await raw.findOne(), { ...before, n: 6 });
    // The model's other documents are as they were.
    await (await items.findById(1)).set({ n: 7 }).save();
    assert.equal((await raw.findOne()).n, 7);
  });

  test("a document is fenced before the model's post hooks get it", async (t) => {
    const place = await setUp(t, library);
    const Item = itemsWith(place, {}, (schema) =>
      schema.post('findOne', async (item) => {
        await fenced(place.current, place.raw).findOne(one);
        await item.set({ n: 5 }).save();
      }),
    );
    await assert.rejects(fenced(place.stale, Item).findOne(one), FENCED);
  });

  test('a save without changes fences its transaction too', async (t) => {
    const { raw, stale, current, items, session } = await setUp(t, library);
    const [late, item] = [await fenced(stale, items).findOne(one), await fenced(current, items).findOne(one)];
    await assert.rejects(late.save(), FENCED);

    session.startTransaction();
    await item.save({ session });
    await session.commitTransaction();
    assert.ok('nonce' in (await raw.findOne())._fence, 'only a write conflicts with a successor');
  });

  test('a document is saved in the transaction that read it', async (t) => {
    const { raw, current, items, session } = await setUp(t, library);
    session.startTransaction();
    const item = await fenced(current, items, { session }).findOne(one);
    await item.set({ n: 5 }).save();
    assert.equal((await raw.findOne()).n, 0);
    await session.commitTransaction();
    assert.equal((await raw.findOne()).n, 5);
  });

  test("calls join the transaction in Mongoose's context, unless the session is null", async (t) => {
    const { connection, raw, current, items } = await setUp(t, library);
    const failing = connection.transaction(async () => {
      await fenced(current, items).updateOne(one, increment);
      assert.equal((await fenced(current, items, { session: undefined }).findOne(one)).n, 1);
      await fenced(current, items, { session: null }).updateOne({ _id: 2 }, increment, { upsert: true });
      throw new RangeError();
    });
    await assert.rejects(failing, RangeError);
    assert.deepEqual(await raw.find().project({ n: 1 }).toArray(), [
      { ...one, n: 0 },
      { _id: 2, n: 1 },
    ]);
  });

  test("a refused call aborts the transaction in Mongoose's context", async (t) => {
    const { connection, locks, stale, current, items } = await setUp(t, library);
    await fenced(current, items).findOne(one);
    const released = await locks.withLock('b', (lease) => lease);
    for (const [lease, update] of [
      [stale, increment],
      [released, increment],
      [current, {}],
    ]) {
      const refused = connection.transaction(async () => {
        await assert.rejects(fenced(lease, items).updateOne(one, update), { name: 'LockError' });
        await assert.rejects(items.updateOne(one, increment).exec(), ABORTED);
        throw new RangeError();
      });
      await assert.rejects(refused, RangeError);
    }
  });
});
