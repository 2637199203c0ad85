// Each Node library, used as its documentation says. A function connects, and gives
// `acquire(name, options)`, which resolves to a lease, and `release(lease)`.

import { createRequire } from 'node:module';
import { importOurs } from './checkout.mjs';

/** Imported late, so that our own worker's memory does not include the driver. */
async function driver(uri) {
  const { MongoClient } = await import('mongodb');
  return MongoClient.connect(uri);
}

/** A rate that no library reaches. A limiter's `acquire` is one decision, which leaves nothing to release. */
const PER_SECOND = 1_000_000;

export const libraries = {
  async ours(source) {
    const { connect } = await importOurs();
    const locks = await connect(source);
    return { acquire: (name, options) => locks.acquire(name, options), release: (lease) => lease.release() };
  },

  'ours over a client': async (uri) => libraries.ours(await driver(uri)),

  async 'mongo-locks'(uri) {
    const { LockManager } = await import('mongo-locks');
    const manager = new LockManager((await driver(uri)).db().collection('mongo-locks'));
    await manager.ready;
    return { acquire: (name) => manager.lock(name), release: (lock) => lock.free() };
  },

  async locco(uri) {
    // Its ES module build does not load in Node.
    const { Locker, MongoAdapter } = createRequire(import.meta.url)('@kontsedal/locco');
    const adapter = new MongoAdapter({ client: await driver(uri) });
    await adapter.createIndexes();
    const locker = new Locker({ adapter, retrySettings: { retryDelay: 10, retryTimes: 1_000_000 } });
    return {
      acquire: (name) => locker.lock(name, 30_000).acquire(),
      release: (lock) => lock.release({ throwOnFail: true }),
    };
  },

  async 'our rate'(uri) {
    const [locks, rate] = [await (await importOurs()).connect(uri), `${PER_SECOND}/s`];
    return { acquire: (name) => locks.throttle(name, { rate }), release() {} };
  },

  async 'rate-limiter-flexible'(uri) {
    const { RateLimiterMongo } = await import('rate-limiter-flexible');
    const storeClient = (await driver(uri)).db();
    const limiter = new RateLimiterMongo({
      storeClient,
      points: PER_SECOND,
      duration: 1,
      disableIndexesCreation: true,
    });
    await limiter.createIndexes();
    return { acquire: (name) => limiter.consume(name), release() {} };
  },

  etcd: async (host) => (await import('./etcd-client.mjs')).connectToEtcd(host),

  async floor(uri) {
    const collection = (await driver(uri)).db().collection('floor');
    return {
      acquire: (_id) => collection.insertOne({ _id }),
      release: ({ insertedId }) => collection.deleteOne({ _id: insertedId }),
    };
  },
};
