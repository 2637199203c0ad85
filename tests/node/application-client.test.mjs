// Locks over each kind of client that an application may have, and whatever that client is set to.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, describe, test } from 'node:test';
import { connect, createLocks } from 'mongo-locked';
import * as mongodb7 from 'mongodb';
import * as mongodb6 from 'mongodb-6';
import mongoose9 from 'mongoose';
import mongoose8 from 'mongoose-8';
import { isWrite } from '../rig/commands.mjs';
import { proxy, replicaSet, until } from '../rig/index.mjs';
import { PATIENT } from './suite/support.mjs';

const server = await replicaSet({ members: 1, testCommands: true });
after(() => server.stop());

/** A database of its own, a link to it for the application, and a rival that comes by URI. */
async function scene(t) {
  const [database, link] = [`test_${randomUUID().slice(0, 8)}`, await proxy(server)];
  const rival = await connect(server.uri(database), PATIENT);
  const closers = [() => rival.close(), () => link.stop()];
  t.after(async () => {
    link.heal();
    for (const close of closers) await close();
  });
  const closing = (closable) => {
    closers.unshift(() => (closable.disconnect ? closable.disconnect() : closable.close()));
    return closable;
  };
  const fail = (times, data) =>
    server.client
      .db('admin')
      .command({ configureFailPoint: 'failCommand', mode: { times }, data: { appName: database, ...data } });
  return { database, link, uri: link.uri(database, { appName: database }), rival, closing, fail };
}

/** The refusal of a source whose database is not the one that its URI leads to. */
const apart = (ours, ofUri) => new RegExp(`"${ours}".*"${ofUri}".*option database: "${ours}"`);

/** Batches, a wait, a history and a list, which between them use every kind of command and of value. */
async function exercise(locks, rival) {
  const names = Array.from({ length: 40 }, (_, index) => `$name.${index}`);
  const blocker = await rival.acquire(names[0]);
  const all = Promise.all(names.map((name) => locks.withLock(name, ({ token }) => token)));
  await until(async () => (await rival.inspect(names[0])).waiters.length > 0);
  await blocker.release();
  assert.ok((await all)[0] > blocker.token);
  await locks.once('job', { remember: '1h', share: true, history: true }, () => ({ $set: 1.5 }));
  assert.deepEqual((await rival.once('job', { remember: '1h', share: true }, assert.fail)).value, {
    $set: 1.5,
  });
  assert.equal((await locks.history('job'))[0].outcome, 'succeeded');
  for await (const { name } of locks.list()) assert.equal(name, 'job');
}

for (const [version, { MongoClient }] of Object.entries({ 'mongodb 6': mongodb6, 'mongodb 7': mongodb7 })) {
  describe(version, { timeout: 120_000 }, () => {
    for (const options of [
      { w: 0, readPreference: 'nearest', readConcernLevel: 'local', retryWrites: true, useBigInt64: true },
      { raw: true, promoteValues: false, promoteLongs: false, checkKeys: true, ignoreUndefined: true },
      { serverApi: { version: '1', strict: true, deprecationErrors: true }, timeoutMS: 600_000 },
      { maxPoolSize: 1 },
    ]) {
      test(`a client with ${JSON.stringify(options)} locks, and weakens no command`, async (t) => {
        const { uri, link, rival, closing } = await scene(t);
        const locks = closing(await connect(closing(new MongoClient(uri, options)), { timeout: '1 min' }));
        link.takeCommands();
        await exercise(locks, rival);
        const commands = link.takeCommands();
        for (const { body } of commands)
          assert.ok(!body.txnNumber && /^primary/.test(body.$readPreference?.mode ?? 'primary'));
        for (const { body } of commands.filter(isWrite)) {
          const isQuickRelease = body.writeConcern.w === 1 && !JSON.stringify(body).includes('"seq"');
          if (!isQuickRelease)
            assert.deepEqual([body.writeConcern.w, body.writeConcern.j], ['majority', true]);
          assert.ok(body.maxTimeMS <= 60_000);
        }
      });
    }

    test('it opens no socket of its own, and leaves the client open', async (t) => {
      const { uri, link, closing } = await scene(t);
      const client = closing(new MongoClient(uri, { monitorCommands: true }));
      let started = 0;
      client.on('commandStarted', ({ commandName }) => {
        if (commandName !== 'hello') started++;
      });
      const locks = await connect(client, PATIENT);
      await locks.withLock('x', () => {});
      await locks.close();
      assert.equal(link.takeCommands().length, started);
      assert.equal((await client.db().command({ ping: 1 })).ok, 1);
    });

    test('the database is the one that a URI would give, unless a Db or an option names another', async (t) => {
      const { link, closing, database } = await scene(t);
      const clientOf = (name, options) => closing(new MongoClient(link.uri(name), options));
      for (const [source, options, expected] of [
        [clientOf(''), {}, 'mongo_locked'],
        [clientOf('test'), {}, 'test'],
        [clientOf('te%73t'), {}, 'test'],
        [clientOf('other').db(database), {}, database],
        [clientOf('other'), { database }, database],
        [clientOf('test').db(), {}, 'test'],
        [clientOf('other').db('test'), {}, 'test'],
        [clientOf('').db(), { database: 'test' }, 'test'],
        [clientOf('', { dbName: database }).db(database), {}, database],
        [clientOf(database, { dbName: database }), {}, database],
        [clientOf('other', { dbName: database }), { database }, database],
      ]) {
        const _id = randomUUID();
        await closing(await connect(source, { ...PATIENT, ...options })).acquireLock(_id, '1 min', 'me');
        assert.equal(await server.client.db(expected).collection('locks').countDocuments({ _id }), 1);
      }
    });

    test('a source that would lock apart from its own URI is refused before any command', async (t) => {
      const { link, closing } = await scene(t);
      const clientOf = (name, options) => closing(new MongoClient(link.uri(name), options));
      for (const [source, message] of [
        [clientOf('').db(), apart('test', 'mongo_locked')],
        [clientOf('', { dbName: 'shop' }), apart('shop', 'mongo_locked')],
        [clientOf('app', { dbName: 'shop' }), apart('shop', 'app')],
        [clientOf('app', { dbName: 'test' }), apart('test', 'app')],
        [clientOf('app#prod'), /has a #.*option database/],
      ]) {
        await assert.rejects(connect(source, PATIENT), { code: 'INVALID_ARGUMENT', message });
        await assert.rejects(createLocks(source).ping(), { code: 'INVALID_ARGUMENT', message });
      }
      assert.deepEqual(link.takeCommands(), []);
    });

    test('a client that the application has closed is never busy, and is not opened again', async (t) => {
      const { uri, link, rival, closing } = await scene(t);
      const client = new MongoClient(uri);
      const locks = closing(await connect(client, PATIENT));
      await rival.acquireLock('x', '1h', 'rival');
      const waiter = assert.rejects(locks.acquire('x'), { code: 'CLOSED' });
      await until(async () => (await rival.inspect('x')).waiters.length > 0);
      const states = locks.watch('free')[Symbol.asyncIterator]();
      await states.next();
      const watcher = assert.rejects(states.next(), { code: 'CLOSED' });
      await client.close();
      await Promise.all([waiter, watcher]);
      const calls = [
        locks.tryAcquire('x'),
        locks.once('x', { every: '1h' }, assert.fail),
        locks.acquireLock('x', '1h', 1),
        locks.ping(),
        connect(client),
      ];
      await Promise.all(
        calls.map((call) => assert.rejects(call, { code: 'CLOSED', message: /closed its MongoClient/ })),
      );
      await until(() => link.connections.open === 0);
    });

    test('a client whose first connect has failed is brought back', async (t) => {
      const { uri, link, closing } = await scene(t);
      link.cut();
      const client = closing(new MongoClient(uri, { serverSelectionTimeoutMS: 500 }));
      const locks = closing(createLocks(client, { timeout: '2s' }));
      await assert.rejects(locks.ping(), { code: 'UNAVAILABLE' });
      link.heal();
      assert.equal(await until(() => locks.withLock('x', () => 'ran').catch(() => false)), 'ran');
    });

    test('a write whose concern fails is no grant, and one that is refused as overloaded is one lease', async (t) => {
      const { uri, rival, closing, fail } = await scene(t);
      const locks = closing(await connect(closing(new MongoClient(uri)), PATIENT));
      const failCommands = ['findAndModify', 'insert', 'update'];
      await fail(2, { failCommands, writeConcernError: { code: 2, errmsg: 'not durable' } });
      const first = await locks.tryAcquire('x');
      assert.ok(
        (
          await fail(2, {
            failCommands,
            errorCode: 462,
            errorLabels: ['SystemOverloadedError', 'RetryableError'],
          })
        ).count >= 2,
      );
      const second = await locks.tryAcquire('y');
      for (const { name, token } of [first, second]) {
        const { holders, waiters } = await rival.inspect(name);
        assert.deepEqual(
          [...holders, ...waiters].map((lease) => lease.token),
          [token],
        );
      }
    });

    test("a stranger's document fails its own lock alone", async (t) => {
      const { uri, database, closing } = await scene(t);
      let deep = {
        $numberLong: 'no number',
        id: new mongodb7.ObjectId(),
        bytes: Buffer.alloc(1),
        far: new Date(8e15),
        nan: NaN,
      };
      for (let level = 0; level < 45; level++) deep = { deep: [deep] };
      await server.client
        .db(database)
        .collection('locks')
        .insertOne({ _id: 'strange', ...deep, _bsontype: undefined });
      const locks = closing(await connect(closing(new MongoClient(uri)), PATIENT));
      const [strange, plain] = await Promise.allSettled([locks.inspect('strange'), locks.inspect('plain')]);
      assert.deepEqual([strange.reason.code, plain.status], ['INCOMPATIBLE', 'fulfilled']);
    });
  });
}

for (const [version, { Mongoose }] of Object.entries({ 'Mongoose 8': mongoose8, 'Mongoose 9': mongoose9 })) {
  describe(version, { timeout: 120_000 }, () => {
    test('an instance may connect later, and connect again', async (t) => {
      const { uri, rival, closing } = await scene(t);
      const mongoose = closing(new Mongoose());
      await assert.rejects(connect(mongoose, { timeout: '200ms' }), {
        code: 'UNAVAILABLE',
        message: /Mongoose has not connected/,
      });
      const locks = closing(createLocks(mongoose, PATIENT));
      await Promise.all([exercise(locks, rival), mongoose.connect(uri)]);
      await mongoose.disconnect();
      await assert.rejects(locks.tryAcquire('x'), { code: 'CLOSED' });
      await mongoose.connect(uri);
      assert.equal(await locks.withLock('x', () => rival.tryAcquire('x')), null);
    });

    test('a schedule and an election report a disconnect, and go on after it', async (t) => {
      const { uri, closing } = await scene(t);
      const mongoose = closing(await new Mongoose().connect(uri));
      const locks = closing(await connect(mongoose, PATIENT));
      const [errors, runs] = [new Set(), new Set()];
      const onError =
        (name) =>
        ({ message }) =>
          /closed its MongoClient/.test(message) && errors.add(name);
      await mongoose.disconnect();
      locks.schedule('job', { cron: '* * * * * *', onError: onError('job') }, () => runs.add('job'));
      locks.elect('leader', { onError: onError('leader') }, () => runs.add('leader'));
      await until(() => errors.size === 2);
      await mongoose.connect(uri);
      await until(() => runs.size === 2);
    });

    test('a connection locks where its URI leads, and needs the option database to lock elsewhere', async (t) => {
      const { link, database, rival, closing } = await scene(t);
      const open = (name, options) => closing(new Mongoose().createConnection(link.uri(name), options));
      const [unnamed, named] = [open(''), open('', { dbName: database })];
      for (const [source, message] of [
        [named, apart(database, 'mongo_locked')],
        [open('app', { dbName: database }), apart(database, 'app')],
        [open('', { dbName: 'test' }), apart('test', 'mongo_locked')],
        [unnamed.useDb(database), apart(database, 'mongo_locked')],
        [unnamed.useDb('test'), apart('test', 'mongo_locked')],
      ]) {
        await assert.rejects(connect(source, PATIENT), { code: 'INVALID_ARGUMENT', message });
      }
      const inDefault = closing(await connect(server.uri(''), PATIENT));
      for (const [source, options, other] of [
        [unnamed, {}, inDefault],
        [open(database, { dbName: database }), {}, rival],
        [named, { database }, rival],
        [named.db, {}, rival],
      ]) {
        const locks = closing(await connect(source, { ...PATIENT, ...options }));
        assert.equal(await locks.withLock(database, () => other.tryAcquire(database)), null);
      }
    });
  });
}

test('a waiter on a replica set is woken through a change stream, which is closed afterwards', async (t) => {
  const { uri, link, rival, closing } = await scene(t);
  const locks = closing(await connect(closing(new mongodb7.MongoClient(uri)), PATIENT));
  const blocker = await rival.acquire('x');
  const waiting = locks.withLock('x', () => 'ran');
  await until(() => link.commands.some(({ name }) => name === 'getMore'));
  await blocker.release();
  assert.equal(await waiting, 'ran');
  await until(() => link.commands.some(({ name }) => name === 'killCursors'));
});

test("however many clients wait, change streams take at most a fifth of the application's pool", async (t) => {
  const { uri, link, rival, closing } = await scene(t);
  const client = closing(new mongodb7.MongoClient(uri, { maxPoolSize: 5 }));
  const blocker = await rival.acquire('x');
  const tenants = Array.from({ length: 6 }, () => closing(createLocks(client, PATIENT)));
  const waiting = Promise.all(tenants.map((locks) => locks.withLock('x', () => {})));
  await until(async () => (await rival.inspect('x')).waiters.length === 6);
  const cursors = () =>
    link.commands.filter(({ name }) => name === 'getMore').map(({ body }) => String(body.getMore));
  await until(() => cursors().length >= 3);
  assert.equal(new Set(cursors()).size, 1);
  await blocker.release();
  await waiting;
});
