// A client that the program has dropped gives its sockets back, and nothing else changes.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { MongoClient } from 'mongodb';
import { standalone, until } from '../../rig/index.mjs';
import { program, reportsOf, twoClients } from './support.mjs';

const server = await standalone();
const admin = await MongoClient.connect(server.uri());
after(async () => {
  await admin.close();
  await server.stop();
});

const flags = ['--expose-gc'];

/** A URI for one database, under a name by which the server's sockets can be counted. */
function counted(database) {
  const appName = crypto.randomUUID();
  const pipeline = [{ $currentOp: { idleConnections: true } }, { $match: { appName } }];
  const sockets = async () => (await admin.db('admin').aggregate(pipeline).toArray()).length;
  return { uri: server.uri(database, { appName }), sockets };
}

/** Runs `main` with frequent collections, and keeps it alive until the test ends. */
function collecting(t, main, input, env) {
  const source = `async (tools) => {
    setInterval(gc, 50);
    const told = () => new Promise((resolve) => process.stdin.once('data', resolve));
    await (${main})({ ...tools, told });
  }`;
  const child = program(source, { input, flags, env });
  t.after(() => child.kill());
  return child;
}

test('forty dropped clients give their sockets back, and the default keeps its own', async (t) => {
  const [first, later] = [counted('reload'), counted('reload')];
  const main = async ({ connect, withLock, input, report, told }) => {
    for (const uri of [input.first, ...Array(40).fill(input.later)]) {
      await connect(uri, { timeout: '2m' }).then((locks) => locks.withLock('x', () => {}));
    }
    report({ dropped: true });
    await told();
    report({ result: await withLock('x', () => 'ran') });
  };
  const child = collecting(t, main, { first: first.uri, later: later.uri });
  await child.next({ dropped: true });
  await until(async () => (await later.sockets()) === 0);
  assert.ok((await first.sockets()) > 0);
  child.send('go on');
  await child.next({ result: 'ran' });
});

test('the lease, the body and the waiter of a dropped client go on, and then it goes', async (t) => {
  const { uri, sockets } = counted('busy');
  const [locks] = await twoClients(t, server.uri('busy'));
  const blocker = await locks.acquire('awaited');
  const main = async ({ connect, input, report, told }) => {
    await connect('memory://');
    const using = (use) => connect(input, { timeout: '2m' }).then(use);
    const lease = await using((locks) => locks.acquire('leased', { ttl: '3s' }));
    const waiter = using((locks) => locks.withLock('awaited', () => 'waited'));
    const body = using((locks) => locks.withLock('entered', { ttl: '3s' }, () => told().then(() => 'ran')));
    report({ results: (await Promise.all([waiter, body])).join(), isHeld: lease.isHeld });
    await lease.release();
    globalThis.releasedLease = lease;
  };
  const child = collecting(t, main, uri);
  for (const name of ['leased', 'entered']) {
    const { expiresAt } = await until(async () => (await locks.inspect(name)).holders[0]);
    await until(async () => (await locks.inspect(name)).holders[0].renewedAt > expiresAt);
  }
  await blocker.release();
  child.send('go on');
  await child.next({ results: 'waited,ran', isHeld: true });
  await until(async () => (await sockets()) === 0);
});

test('a dropped client still becomes the default in its turn, in the place where it was', async (t) => {
  const { uri, sockets } = counted('heir');
  const main = async ({ connect, close, getLockStatus, report, told }) => {
    await connect('memory://');
    await connect(undefined, { timeout: '2m' }).then((locks) => locks.acquireLock('x', '1h', 'heir'));
    await connect().then(() => {});
    process.env.MONGO_LOCKED_URI = 'memory://';
    report({ dropped: true });
    await told();
    await close();
    const status = await getLockStatus('x');
    await close();
    await close();
    report({ status, code: await getLockStatus('x').catch((error) => error.code) });
  };
  const child = collecting(t, main, null, { MONGO_LOCKED_URI: uri });
  await child.next({ dropped: true });
  await until(async () => (await sockets()) === 0);
  child.send('go on');
  await child.next({ status: 'locked by heir', code: 'CLOSED' });
});

test('a dropped client that becomes the default keeps its store in memory, and knows its own bodies', async () => {
  const main = async ({ connect, close, getLockStatus, withLock, input, report }) => {
    const { setTimeout } = await import('node:timers/promises');
    const handOver = async () => {
      for (let round = 0; round < 5; round++) await setTimeout(20).then(() => gc());
      await close();
    };
    await connect('memory://');
    await connect('memory://').then((locks) => locks.acquireLock('x', '1h', 'me'));
    const body = async () => {
      await handOver();
      report(await getLockStatus('x'));
      await handOver();
      report(await withLock('y', { wait: 0 }, () => {}).catch((error) => error.code));
    };
    await connect(input, { timeout: '2m' }).then((locks) => locks.withLock('y', body));
  };
  assert.deepEqual(await reportsOf(main, { input: server.uri(), flags }), ['locked by me', 'REENTERED']);
});
