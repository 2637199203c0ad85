// Which filters a fence accepts, and what it costs to know.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { fenced } from 'mongo-locked';
import { DRIVERS, describeEach, FENCED, INVALID, increment, LIBRARIES, one, setUp } from './scene.mjs';

const unique = true;
const upsert = { upsert: true };
const tea = { sku: 'tea' };
const caseless = { locale: 'en', strength: 2 };
const partial = (partialFilterExpression) => ({ key: { sku: 1 }, unique, partialFilterExpression });

async function assertRefused(items, filter, message = /_id/) {
  const refusal = { ...INVALID, message };
  await assert.rejects(items.findOne(filter, upsert), refusal, inspect(filter));
  await assert.rejects(items.updateOne(filter, increment, upsert), refusal, inspect(filter));
}

describeEach(LIBRARIES, (library) => {
  test('a loose filter is refused until the index that the message names is there', async (t) => {
    const { raw, current, items } = await setUp(t, library);
    const guarded = fenced(current, items);
    for (const filter of [{}, { _id: undefined }, { sku: /tea/ }, { $or: [one, { _id: 2 }] }]) {
      await assertRefused(guarded, filter);
    }
    await assertRefused(
      guarded,
      { ...tea, shop: 'a' },
      /createIndex\(\{ "sku": 1, "shop": 1 \}, \{ unique: true \}\)/,
    );
    assert.deepEqual(await raw.find().toArray(), [{ ...one, n: 0 }]);

    await raw.createIndex({ sku: 1, shop: 1 }, { unique });
    assert.equal(await guarded.updateOne({ ...tea, shop: 'a' }, increment), false);
  });

  test('a call by _id looks up nothing, and calls by a unique index share one look-up', async (t) => {
    const { raw, locks, current, open, session, commandsOf } = await setUp(t, library);
    await raw.updateOne(one, { $set: tea });
    await raw.createIndex({ sku: 1 }, { unique });
    const read = (filter, lease = current) => fenced(lease, open()).findOne(filter);
    await read(one);
    assert.deepEqual(await commandsOf(() => read({ ...one, n: 0 })), ['findAndModify']);
    assert.deepEqual(await commandsOf(() => fenced(current, open()).updateOne(one, increment)), ['update']);
    assert.deepEqual(await commandsOf(() => read({ _id: 2 })), ['findAndModify', 'aggregate']);
    const stampedMiss = ['findAndModify', 'update', 'findAndModify', 'aggregate'];
    assert.deepEqual(await commandsOf(() => read({ ...one, n: 9 })), stampedMiss);

    const first = await commandsOf(() => Promise.all([read(tea), read(tea)]));
    assert.deepEqual(first, ['listIndexes', 'findAndModify', 'findAndModify']);
    assert.deepEqual(await commandsOf(() => locks.withLock('b', (lease) => read(tea, lease))), [
      'findAndModify',
    ]);
    assert.deepEqual(await commandsOf(() => read({ ...tea, n: 9 })), stampedMiss);

    session.startTransaction();
    for (const filter of [one, tea]) {
      assert.deepEqual(await commandsOf(() => fenced(current, open(), { session }).findOne(filter)), [
        'findAndModify',
      ]);
    }
  });
});

describeEach(DRIVERS, (library) => {
  test('a value that allows several documents, or that the driver drops, pins nothing', async (t) => {
    const { raw, current, items } = await setUp(t, library);
    class Range {
      $gt = 0;
    }
    const loose = [{ $gt: 0 }, { $in: [1, 2] }, { $in: [/1/] }, { $eq: undefined }, new Range()];
    for (const _id of [...loose, new Map([['$gt', 0]]), { toBSON: () => ({ $gt: 0 }) }, () => 1, Symbol()]) {
      await assertRefused(fenced(current, items), { _id });
    }
    assert.deepEqual(await raw.find().toArray(), [{ ...one, n: 0 }]);
  });

  for (const [index, refused, accepted] of [
    [{ key: { sku: 1 } }, [tea], []],
    [
      { key: { sku: 1 }, unique },
      [{ sku: undefined }, { sku: ['tea'] }],
      [{ sku: { $in: ['tea'] } }, { sku: null }],
    ],
    [{ key: { sku: 1 }, unique, hidden: true }, [], [tea]],
    [{ key: { sku: 1, shop: -1 }, unique }, [tea], [{ $and: [tea, { shop: 1 }] }]],
    [{ key: { sku: 1 }, unique, sparse: true }, [{ sku: null }], [tea]],
    [
      { key: { sku: 1, shop: 1 }, unique, sparse: true },
      [{ sku: null, shop: null }],
      [{ ...tea, shop: null }],
    ],
    [{ key: { sku: 1 }, unique, collation: caseless }, [tea, { sku: { name: 'tea' } }], [{ sku: 7 }]],
    [
      partial({ open: true }),
      [tea, { ...tea, open: false }],
      [
        { ...tea, open: true },
        { ...tea, open: { $eq: true } },
      ],
    ],
    [partial({ sku: { $exists: true } }), [{ sku: null }], [tea]],
    [partial({ sku: { $type: 'string' } }), [{ sku: 7 }], [tea]],
    [
      partial({ n: { $gt: 0, $lte: 5 } }),
      [
        { ...tea, n: 0 },
        { ...tea, n: { $gt: 0 } },
      ],
      [
        { ...tea, n: 5 },
        { ...tea, n: { $lte: 5, $gt: 0 } },
      ],
    ],
  ]) {
    test(`the index ${JSON.stringify(index)} serves only the filters that it makes unique`, async (t) => {
      const { raw, current, items } = await setUp(t, library);
      await raw.createIndexes([index]);
      for (const filter of refused) await assertRefused(fenced(current, items), filter);
      assert.deepEqual(await raw.find().toArray(), [{ ...one, n: 0 }]);
      for (const filter of accepted) assert.ok(await fenced(current, items).findOne(filter, upsert));
    });
  }

  test("an index counts only if it has the collection's collation", async (t) => {
    const { database, current } = await setUp(t, library);
    const people = await database.createCollection('people', { collation: caseless });
    await people.createIndex({ name: 1 }, { unique, name: 'exact', collation: { locale: 'simple' } });
    await assertRefused(fenced(current, people), { name: 'Ann' }, /"exact".*collation/);
    await people.createIndex({ name: 1 }, { unique });
    assert.ok(await fenced(current, people).findOne({ name: 'Ann' }, upsert));
  });

  test('a stale upsert is refused after the document has left a partial index', async (t) => {
    const { raw, stale, current, items } = await setUp(t, library);
    await raw.createIndexes([partial({ open: true })]);
    const filter = { ...tea, open: true };
    await fenced(current, items).updateOne(filter, { $set: { open: false } }, upsert);
    await assert.rejects(fenced(stale, items).updateOne(filter, increment, upsert), FENCED);
    assert.equal(await raw.countDocuments(tea), 1);
  });

  test("one collection's index does not serve another", async (t) => {
    const [here, there] = [await setUp(t, library), await setUp(t, library)];
    await here.raw.createIndex({ sku: 1 }, { unique });
    assert.equal(await fenced(here.current, here.items).findOne(tea), null);
    await assertRefused(fenced(here.current, there.items), tea);
    await assertRefused(fenced(here.current, here.database.collection('missing')), tea, /createIndex/);
  });

  test('a look-up that fails is not remembered', async (t) => {
    const { raw, current, items, failNext } = await setUp(t, library);
    await raw.createIndex({ sku: 1 }, { unique });
    await failNext('listIndexes', { errorCode: 13 });
    await assert.rejects(fenced(current, items).findOne(tea), {
      ...INVALID,
      message: /listIndexes privilege/,
    });
    assert.equal(await fenced(current, items).findOne(tea), null);
  });
});
