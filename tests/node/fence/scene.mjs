// What the tests of fencing share. The stale lease is revoked with `now`, so only the server can refuse it.

import assert from 'node:assert/strict';
import { after, describe } from 'node:test';
import { connect } from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { MongoClient as MongoClient6 } from 'mongodb-6';
import mongoose from 'mongoose';
import mongoose8 from 'mongoose-8';
import { replicaSet } from '../../rig/index.mjs';

export const FENCED = { name: 'LockError', code: 'LOST', reason: 'fenced' };
export const INVALID = { code: 'INVALID_ARGUMENT' };
export const ABORTED = { codeName: 'NoSuchTransaction' };
export const one = { _id: 1 };
export const increment = { $inc: { n: 1 } };

const MONITORED = { monitorCommands: true };
const FIELDS = {
  _id: Number,
  n: Number,
  sku: String,
  shop: String,
  sizes: { type: [Number], default: undefined },
  _fence: Object,
};

const server = await replicaSet({ testCommands: true });

async function withDriver(name, Client) {
  return { name, client: await Client.connect(server.uri('unused'), MONITORED) };
}

async function withMongoose(name, mongoose) {
  // Every setting by which Mongoose changes or refuses a query.
  mongoose.set({ strict: 'throw', strictQuery: true, sanitizeFilter: true, runValidators: true });
  mongoose.set('transactionAsyncLocalStorage', true);
  await mongoose.connect(server.uri('unused'), MONITORED);
  return { name, client: mongoose.connection.getClient(), mongoose };
}

export const DRIVERS = [
  await withDriver('mongodb 7', MongoClient),
  await withDriver('mongodb 6', MongoClient6),
];
export const MONGOOSES = [
  await withMongoose('Mongoose 9', mongoose),
  await withMongoose('Mongoose 8', mongoose8),
];
export const LIBRARIES = [...DRIVERS, ...MONGOOSES];

after(async () => {
  await Promise.all(LIBRARIES.map(({ client, mongoose }) => mongoose?.disconnect() ?? client.close()));
  await server.stop();
});

export function describeEach(libraries, define) {
  for (const library of libraries)
    describe(`with ${library.name}`, { concurrency: 4 }, () => define(library));
}

let databases = 0;

/** A new database with one item, and two leases on `name` that both believe that they hold. */
export async function setUp(t, { client, mongoose }, name = 'a') {
  const databaseName = `fence_${databases++}`;
  const database = server.client.db(databaseName);
  const raw = database.collection('items');
  await raw.insertOne({ ...one, n: 0 });

  const locks = await connect(server.uri(databaseName));
  const successor = await connect(server.uri(databaseName));
  // The TTL puts the first renewal, which would learn of the revocation, past the end of the test.
  const stale = await locks.acquire(name, { ttl: '1h' });
  await successor.revoke(name, { token: stale.token, now: true });
  const current = await successor.acquire(name);
  assert.ok(stale.isHeld);
  t.after(async () => {
    await Promise.allSettled([stale.release(), current.release()]);
    await Promise.all([locks.close(), successor.close()]);
  });

  const connection = mongoose?.connection.useDb(databaseName);
  const model = (name, fields, options) => connection.model(name, new mongoose.Schema(fields, options));
  const Item = mongoose && model('items', FIELDS, { versionKey: false, autoCreate: false });
  /** The items, through as many new objects of the driver's as there can be. */
  const open = () => Item ?? client.db(databaseName).collection('items');

  const [session, other] = [client.startSession(), client.startSession()];
  t.after(() => Promise.all([session.endSession(), other.endSession()]));

  /** The names of the commands that the library sends to this database during `work`. */
  async function commandsOf(work) {
    const names = [];
    const note = (event) => event.databaseName === databaseName && names.push(event.commandName);
    client.on('commandStarted', note);
    await work().finally(() => client.off('commandStarted', note));
    return names;
  }

  /** Has the server answer the next `command` on the items as `failure` says. */
  const failNext = (command, failure) =>
    server.client.db('admin').command({
      configureFailPoint: 'failCommand',
      mode: { times: 1 },
      data: { failCommands: [command], namespace: raw.namespace, ...failure },
    });

  const data = { database, raw, items: open(), open, connection, model };
  return { ...data, locks, stale, current, session, other, commandsOf, failNext };
}
