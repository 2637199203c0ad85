// Fencing on a real server. The stale lease is revoked with `now`, so only the server can refuse it.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect, fenced, fenceTransaction } from 'mongo-locked';
import { ObjectId } from 'mongodb';
import mongoose from 'mongoose';
import { replicaSet, until } from '../rig/index.mjs';

const FENCED = { name: 'LockError', code: 'LOST', reason: 'fenced' };
const INVALID = { code: 'INVALID_ARGUMENT' };
const one = { _id: 1 };
const increment = { $inc: { n: 1 } };

const server = await replicaSet();
// Every setting by which Mongoose changes or refuses a query.
mongoose.set({ strict: 'throw', strictQuery: true, sanitizeFilter: true, runValidators: true });
await mongoose.connect(server.uri('unused'));
after(async () => {
  await mongoose.disconnect();
  await server.stop();
});

let databases = 0;

/** A new database with one item, and two leases on `name` that both believe that they hold. */
async function setUp(t, library, name = 'a') {
  const database = server.client.db(`fence_${databases++}`);
  const raw = database.collection('items');
  await raw.insertOne({ ...one, n: 0 });
  await database.createCollection('fences');

  const locks = await connect(server.uri(database.databaseName));
  const successor = await connect(server.uri(database.databaseName));
  // The TTL puts the first renewal, which would learn of the revocation, past the end of the test.
  const stale = await locks.acquire(name, { ttl: '1h' });
  await successor.revoke(name, { token: stale.token, now: true });
  const current = await successor.acquire(name);
  assert.ok(stale.isHeld);
  t.after(async () => {
    await Promise.allSettled([stale.release(), current.release()]);
    await Promise.all([locks.close(), successor.close()]);
  });

  const connection = mongoose.connection.useDb(database.databaseName);
  const model = (name, fields, options) => connection.model(name, new mongoose.Schema(fields, options));
  const isDriver = library === 'mongodb';
  const session = await (isDriver ? server.client : connection).startSession();
  t.after(() => session.endSession());
  const fields = {
    _id: Number,
    n: Number,
    sku: String,
    sizes: { type: [Number], default: undefined },
    _fence: Object,
  };
  const items = isDriver ? raw : model('items', fields, { versionKey: false });
  const fences = isDriver ? database.collection('fences') : model('fences', {});
  return { database, raw, locks, stale, current, connection, model, session, items, fences };
}

for (const library of ['mongodb', 'Mongoose']) {
  describe(`fencing with ${library}`, { concurrency: true }, () => {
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
      for (const n of [1, 2, 3, 4]) {
        await assert.rejects(fenced(stale, items).updateOne({ n }, increment, upsert), FENCED);
      }
      const _fence = { '@a': BigInt(current.token) };
      assert.deepEqual(
        await raw.find({}, { useBigInt64: true }).toArray(),
        [1, 2, 3, 4].map((n) => ({ _id: n, n, _fence })),
      );
    });

    for (const [identity, filter] of Object.entries({
      _id: { _id: 1, n: 1 },
      '$eq in $and': { $and: [{ _id: mongoose.trusted({ $eq: 1 }) }, { n: 1 }] },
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

    test('a refused transaction cannot commit, though the error is ignored', async (t) => {
      const { raw, locks, stale, current, items, fences, session } = await setUp(t, library);
      await session.withTransaction(() => fenceTransaction(current, fences, session));
      await assert.rejects(
        session.withTransaction(() => fenceTransaction(stale, fences, session)),
        FENCED,
      );
      const lapsed = await locks.acquire('b', { maxHold: '1s' });
      await until(() => !lapsed.isHeld);
      const released = await locks.withLock('c', (lease) => lease);

      for (const [lease, refusal] of [
        [stale, FENCED],
        [lapsed, { code: 'LOST', reason: 'maxHold' }],
        [released, { code: 'LOST', message: /released/ }],
      ]) {
        session.startTransaction();
        await items.updateOne(one, increment, { session });
        await assert.rejects(fenceTransaction(lease, fences, session), refusal);
        const aborted = { codeName: 'NoSuchTransaction' };
        await assert.rejects(async () => items.updateOne(one, increment, { session }), aborted);
        await assert.rejects(session.commitTransaction(), aborted);
        if (lease !== stale) await assert.rejects(fenced(lease, items).updateOne(one, increment), refusal);
      }
      assert.deepEqual(await raw.findOne(), { ...one, n: 0 });
    });

    test('overlapping transactions conflict, and the driver retries', async (t) => {
      const { database, stale, current, fences, session } = await setUp(t, library);
      const open = server.client.startSession();
      t.after(() => open.endSession());
      await open.withTransaction(() => fenceTransaction(stale, database.collection('fences'), open));
      // The fence has this token already, and must be written all the same.
      open.startTransaction();
      await fenceTransaction(stale, database.collection('fences'), open);

      let attempts = 0;
      await session.withTransaction(async () => {
        if (++attempts === 2) await open.commitTransaction();
        await fenceTransaction(current, fences, session);
      });
      assert.equal(attempts, 2);
    });

    test('misuse changes nothing', async (t) => {
      const { raw, locks, current, items, fences, session } = await setUp(t, library);
      const guarded = fenced(current, items);
      for (const update of [undefined, {}, { n: 1 }, { $set: 1 }, [{ $replaceWith: { n: 1 } }], [null]]) {
        await assert.rejects(guarded.updateOne(one, update), INVALID);
      }
      for (const filter of [undefined, 1, [], new ObjectId(), new Map([['_id', 2]])]) {
        await assert.rejects(guarded.updateOne(filter, increment), INVALID);
      }
      await assert.rejects(guarded.findOne(one, { session }), INVALID);
      assert.throws(() => fenced(current, 'items'), INVALID);
      assert.throws(() => fenced(null, items), INVALID);
      for (const idle of [session, undefined])
        await assert.rejects(fenceTransaction(current, fences, idle), INVALID);

      session.startTransaction();
      for (const kind of [{ shared: true }, { limit: 2 }]) {
        await locks.withLock('b', kind, async (lease) => {
          assert.throws(() => fenced(lease, items), { ...INVALID, message: /exclusive/ });
          await assert.rejects(fenceTransaction(lease, fences, session), {
            ...INVALID,
            message: /exclusive/,
          });
        });
      }
      assert.deepEqual(await raw.findOne(), { ...one, n: 0 });
    });
  });
}

test('an upsert that a later holder overtakes on its way is refused', async (t) => {
  const { raw, stale, current } = await setUp(t, 'mongodb');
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
  const { raw, stale, current } = await setUp(t, 'mongodb');
  const slow = Object.create(raw);
  slow.updateOne = async (...args) => {
    await fenced(stale, raw).updateOne(one, increment);
    return raw.updateOne(...args);
  };
  assert.deepEqual(await fenced(current, slow).findOne({ ...one, n: 1 }), { ...one, n: 1 });
});

/** A model of the items, after `prepare` has had its schema. */
function itemsWith({ connection }, fields, prepare = () => {}, options = {}) {
  const schema = new mongoose.Schema({ _id: Number, n: Number, _fence: Object, ...fields }, options);
  prepare(schema);
  return connection.model('special', schema, 'items');
}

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
    const place = await setUp(t, 'Mongoose');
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
  const place = await setUp(t, 'Mongoose');
  const Item = itemsWith(place, {}, (schema) =>
    schema.pre(['findOne', 'updateOne'], () => {
      throw mongoose.skipMiddlewareFunction({ acknowledged: true, matchedCount: 1, upsertedCount: 0 });
    }),
  );
  const refusal = { ...INVALID, message: /stamp/ };
  await assert.rejects(fenced(place.current, Item).findOne(one), refusal);
  await assert.rejects(fenced(place.current, Item).updateOne(one, increment), refusal);
});

test("a read runs the model's findOne hooks once, and keeps to their filter", async (t) => {
  const place = await setUp(t, 'Mongoose');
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
  const place = await setUp(t, 'Mongoose');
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
  const place = await setUp(t, 'Mongoose');
  const _id = { type: Number, set: (id) => id * 10 };
  const Item = itemsWith(place, { _id, _fence: { type: Object, default: {} } });
  const item = await fenced(place.current, Item).findOne({ _id: 2 }, { upsert: true });
  assert.equal(item._id, 20);
  assert.deepEqual(item.getChanges(), {});
  await assert.rejects(fenced(place.stale, Item).updateOne({ _id: 2 }, increment), FENCED);
});

test("a model's calls join the transaction that Mongoose has in its context", async (t) => {
  const { connection, raw, current, items } = await setUp(t, 'Mongoose');
  mongoose.set('transactionAsyncLocalStorage', true);
  t.after(() => mongoose.set('transactionAsyncLocalStorage', false));
  const failing = connection.transaction(async () => {
    await fenced(current, items).updateOne(one, increment);
    assert.equal((await fenced(current, items).findOne(one)).n, 1);
    throw new RangeError();
  });
  await assert.rejects(failing, RangeError);
  assert.deepEqual(await raw.findOne(), { ...one, n: 0 });
});

test("an update runs the model's validators if it is asked to", async (t) => {
  const place = await setUp(t, 'Mongoose');
  const items = fenced(place.current, itemsWith(place, { n: { type: Number, min: 0 } }));
  const negative = (runValidators) => items.updateOne(one, { $set: { n: -1 } }, { runValidators });
  await assert.rejects(negative(true), { name: 'ValidationError' });
  assert.deepEqual(await place.raw.findOne(), { ...one, n: 0 });
  assert.equal(await negative(false), true);
});

test('a model keeps its casting, strictness and timestamps, and must declare the stamps', async (t) => {
  const { stale, current, model } = await setUp(t, 'Mongoose');
  assert.throws(() => fenced(current, model('bare', { n: Number })), {
    ...INVALID,
    message: /_fence: Object/,
  });

  const Order = model('order', { n: Number, _fence: { type: Object, select: false } }, { timestamps: true });
  const { id, updatedAt } = await Order.create({ n: 0 });
  const orders = fenced(current, Order);
  assert.deepEqual((await orders.findOne({ _id: id })).updatedAt, updatedAt);
  await assert.rejects(fenced(stale, Order).updateOne({ _id: id }, increment), FENCED);
  await assert.rejects(orders.updateOne({ _id: id }, { $set: { admin: true } }), { name: 'StrictModeError' });
  await orders.updateOne({ _id: id }, { $set: { n: '5' } });
  assert.equal((await Order.findById(id).lean()).n, 5);
});
