import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { after, before, describe, test } from 'node:test';
import { MongoClient } from 'mongodb';
import { proxy, replicaSet, spawnChild, standalone, until } from './index.mjs';
import { dial } from './loopback.mjs';

async function connectThroughProxy(t, deployment) {
  // By default the driver takes 40 s to give up on a silent monitoring connection.
  const query = { retryWrites: false, heartbeatFrequencyMS: 500, connectTimeoutMS: 1000 };
  const link = await proxy(deployment);
  const client = await MongoClient.connect(link.uri(undefined, query));
  t.after(async () => {
    await link.stop();
    await client.close();
  });
  const counters = client.db().collection('counters');
  const direct = deployment.client.db(counters.dbName).collection('counters');
  return {
    link,
    bump: (options) => counters.updateOne({ _id: 1 }, { $inc: { n: 1 } }, { upsert: true, ...options }),
    count: async () => (await direct.findOne())?.n ?? 0,
  };
}

describe('the proxy', () => {
  const IMPATIENT = { timeoutMS: 300 };
  let mongo;
  before(async () => {
    mongo = await standalone();
  });
  after(() => mongo.stop());

  test('records commands without the handshakes', async (t) => {
    const { link, bump } = await connectThroughProxy(t, mongo);
    await bump();
    const seen = link.takeCommands().map(({ name, body }) => [name, body.updates[0].q]);
    assert.deepEqual(seen, [['update', { _id: 1 }]]);
  });

  test('delays requests and replies', async (t) => {
    const { link, bump } = await connectThroughProxy(t, mongo);
    link.delayRequests(100, 'update');
    link.delayReplies(100, 'update');
    const start = performance.now();
    await bump();
    assert.ok(performance.now() - start >= 195);
  });

  test('replays a request', async (t) => {
    const { link, bump, count } = await connectThroughProxy(t, mongo);
    const [{ replay }] = await Promise.all([link.duplicateNext('update'), bump()]);
    await replay();
    assert.equal(await count(), 2);
  });

  test('lands a held request after its sender has gone', async (t) => {
    const { link, bump, count } = await connectThroughProxy(t, mongo);
    const failed = assert.rejects(bump());
    const { land } = await link.holdNext('update');
    link.disconnect();
    await failed;
    assert.equal(await count(), 0);
    await land();
    assert.equal(await count(), 1);
  });

  test('drops only the reply', async (t) => {
    const { link, bump, count } = await connectThroughProxy(t, mongo);
    const dropped = link.dropNextReply(({ body }) => body.update === 'counters', { disconnect: true });
    await assert.rejects(bump());
    assert.equal((await dropped).reply.n, 1);
    assert.equal(await count(), 1);
  });

  for (const fault of ['cut', 'swallow']) {
    test(`passes nothing from ${fault} until heal`, async (t) => {
      const { link, bump, count } = await connectThroughProxy(t, mongo);
      await bump();
      link[fault]();
      await assert.rejects(bump(IMPATIENT));
      assert.equal(await count(), 1);
      link.heal();
      await until(() => bump().catch(() => false));
    });
  }

  test('delivers after heal what a freeze kept back', async (t) => {
    const { link, bump, count } = await connectThroughProxy(t, mongo);
    await bump();
    link.freeze();
    const bumps = Promise.all([bump(), bump()]);
    await link.duplicateNext('update');
    assert.equal(await count(), 1);
    link.heal();
    await bumps;
    assert.equal(await count(), 3);
  });

  test('counts connections', async (t) => {
    const link = await proxy(mongo);
    t.after(() => link.stop());
    const sockets = [dial(link.hosts[0]), dial(link.hosts[0])];
    await until(() => link.connections.open === 2);
    for (const socket of sockets) socket.destroy();
    await until(() => link.connections.open === 0);
    dial(link.hosts[0]);
    await until(() => link.connections.open === 1);
    assert.deepEqual(link.connections, { open: 1, peak: 2, total: 3 });
  });

  test('strands old connections while new ones work', async (t) => {
    const { link, bump, count } = await connectThroughProxy(t, mongo);
    await bump();
    link.strand();
    await assert.rejects(bump(IMPATIENT));
    await bump();
    assert.equal(await count(), 2);
  });
});

describe('a replica set', () => {
  let set;
  before(async () => {
    set = await replicaSet({ members: 3, isolable: true, electionTimeout: 1500 });
  });
  after(() => set.stop());

  test('rolls back what an isolated primary took', async () => {
    const old = await set.primary();
    const notes = old.client.db('rollback').collection('notes');
    await notes.insertOne({ _id: 'kept' }, { writeConcern: { w: 3 } });
    old.isolate();
    await notes.insertOne({ _id: 'lost' }, { writeConcern: { w: 1 } });
    assert.notEqual(await set.primary(), old);
    old.rejoin();
    await set.healthy();
    assert.deepEqual(await notes.find().toArray(), [{ _id: 'kept' }]);
  });

  test('keeps a client behind its proxy through a step-down', async (t) => {
    const { link, bump } = await connectThroughProxy(t, set);
    const old = await set.primary();
    await old.stepDown({ seconds: 3 });
    assert.notEqual(await set.primary(), old);
    await until(() => bump().catch(() => false));
    link.takeCommands();
    await bump();
    assert.equal(link.commands.length, 1);
  });

  for (const [fault, cure] of [
    ['freeze', 'thaw'],
    ['kill', 'start'],
  ]) {
    test(`replaces its primary after ${fault}, and takes it back after ${cure}`, async () => {
      const old = await set.primary();
      await old[fault]();
      assert.notEqual(await set.primary(), old);
      await old[cure]();
      await set.healthy();
    });
  }
});

test('a secured server wants both the CA and the password', async (t) => {
  const mongo = await standalone({ auth: true, tls: true });
  t.after(() => mongo.stop());
  const connect = (uri) => MongoClient.connect(uri, { serverSelectionTimeoutMS: 500 });
  await mongo.client.db().admin().listDatabases();
  await assert.rejects(connect(mongo.uri('app', { tlsCAFile: undefined })), /certificate/);
  await assert.rejects(
    connect(mongo.uri().replace(mongo.credentials.password, 'wrong')),
    /Authentication failed/,
  );
});

test('a frozen server and its files go when its parent is killed', async () => {
  const script = `
    import { standalone } from '${new URL('index.mjs', import.meta.url)}';
    const { server } = await standalone();
    server.freeze();
    console.log(JSON.stringify({ pid: server.pid, logFile: server.logFile }));
  `;
  const parent = spawnChild(process.execPath, ['--input-type=module', '--eval', script]);
  const { pid, logFile } = await parent.next();
  await parent.kill();
  await until(() => !existsSync(logFile) && !exists(pid));
});

function exists(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
