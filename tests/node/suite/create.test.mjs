// createLocks, and the options that fit a client to an application.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { connect, createLocks, fenced } from 'mongo-locked';
import { proxy, replicaSet, until, way } from '../../rig/index.mjs';
import { failureOf, PATIENT, reportsOf } from './support.mjs';

const server = await replicaSet({ members: 1 });
after(() => server.stop());

async function client(t, uri, options) {
  const locks = await connect(uri, { ...PATIENT, ...options });
  t.after(() => locks.close());
  return locks;
}

async function namesIn(list) {
  const names = [];
  for await (const { name } of list) names.push(name);
  return names;
}

test('createLocks gives a client while MongoDB is down, which works once it is up', async (t) => {
  const link = await proxy(server);
  const locks = createLocks(link.uri(), { timeout: '2s' });
  t.after(() => locks.close().then(() => link.stop()));
  assert.equal(locks.runtime, way === 'wasm' ? 'wasm' : 'native');
  link.cut();
  await assert.rejects(locks.ping(), { code: 'UNAVAILABLE' });
  link.heal();
  assert.equal(await until(() => locks.withLock('x', () => 'ran').catch(() => false)), 'ran');
  link.cut();
  await assert.rejects(locks.ping(), { code: 'UNAVAILABLE' });
});

test('createLocks connects only on use, is never the default, and stays closed', async () => {
  const reports = await reportsOf(async ({ createLocks, withLock, report }) => {
    const codeOf = (call) => call.catch(({ code }) => code);
    const [unused, late] = [createLocks('memory://'), createLocks()];
    report(await codeOf(late.ping()));
    report(await codeOf(withLock('x', () => {})));
    process.env.MONGO_LOCKED_URI = 'memory://';
    late.schedule('job', { cron: '@yearly' }, () => {});
    report(await late.withLock('x', () => 'ran'));
    await Promise.all([unused.close(), late.close()]);
    report(await Promise.all([unused, late].map((locks) => codeOf(locks.ping()))));
  });
  assert.deepEqual(reports, ['NOT_CONFIGURED', 'NOT_CONFIGURED', 'ran', ['CLOSED', 'CLOSED']]);
});

test('the methods of a client work apart from it, and a grace covers a call that has yet to connect', async () => {
  const { withLock, close } = createLocks(server.uri(), PATIENT);
  const [result] = await Promise.all([withLock('x', () => 'ran'), close({ grace: '1h' })]);
  assert.equal(result, 'ran');
});

test('createLocks throws a bad argument at once', () => {
  for (const [args, message] of [
    [[{}], /^source must be a URI, a MongoClient/],
    [[Promise.resolve()], /await it first$/],
    [['localhost:27017'], /mongodb:\/\//],
    [['mongodb://127.0.0.1:1/a.b'], /database/],
    [['memory://', { prefix: 'app:\r' }], /stray character '\\r'/],
    [
      ['memory://', { prefix: 'tenant1' }],
      /^prefix "tenant1" must not end in a letter or a digit.*"tenant1:"/,
    ],
    [['memory://', { prefix: 'x'.repeat(512) }], /^prefix must be under 512 bytes/],
    [['memory://', { defaults: { ttl: '1ms' } }], /^ttl/],
    [['memory://', { defaults: { maxHold: '1ms' } }], /^maxHold/],
    [['memory://', { defaults: { limit: 2 } }], /unknown option "limit"/],
  ]) {
    assert.throws(() => createLocks(...args), { code: 'INVALID_ARGUMENT', message });
  }
});

test('defaults are for the calls that give none, and leave tries, fixed leases and leaders alone', async (t) => {
  const locks = await client(t, 'memory://', { defaults: { ttl: '1h', wait: 0, maxHold: '150ms' } });
  const secondsOf = async (name) => {
    const [{ expiresAt, renewedAt }] = (await locks.inspect(name)).holders;
    return Math.round((expiresAt - renewedAt) / 1000);
  };
  const [plain, own] = [
    await locks.acquire('a', { maxHold: '1d' }),
    await locks.acquire('b', { ttl: '9s', maxHold: '1d' }),
  ];
  assert.deepEqual([await secondsOf('a'), await secondsOf('b')], [3600, 9]);
  await assert.rejects(locks.withLock('a', assert.fail), { code: 'BUSY' });
  assert.equal(await locks.acquireLock('fixed', '1 min', 'me'), true);

  const election = locks.elect('a', { onError: assert.fail }, ({ signal }) => until(() => signal.aborted));
  await until(async () => (await locks.inspect('a')).waiters.length > 0);
  await Promise.all([plain.release(), own.release()]);
  await until(() => election.isLeader);
  const hung = await failureOf(locks.withLock('c', ({ signal }) => until(() => signal.aborted)));
  assert.deepEqual([hung.reason, election.isLeader], ['maxHold', true]);

  const patient = await client(t, 'memory://', { defaults: { wait: '1h' } });
  await patient.acquireLock('x', '1h', 'me');
  const tries = [
    patient.tryAcquire('x'),
    patient.acquireLock('x', '1h', 'you'),
    patient.once('x', { every: '1h' }, assert.fail),
  ];
  assert.deepEqual(await Promise.all(tries), [null, false, { ran: false, reason: 'busy' }]);
});

for (const [store, uriOf] of [
  ['MongoDB', () => server.uri()],
  ['memory', () => `memory://${crypto.randomUUID()}`],
]) {
  test(`a prefix is stored before every name, and its client never sees it, in ${store}`, async (t) => {
    const uri = uriOf();
    const [ours, theirs, whole] = await Promise.all(
      ['a:', 'b:', ''].map((prefix) => client(t, uri, { prefix })),
    );
    const leases = [await ours.acquire('x'), await theirs.acquire('x'), await whole.acquire('a:')];
    assert.equal(leases[0].name, 'x');
    assert.equal(await whole.tryAcquire('a:x'), null);
    await assert.rejects(ours.acquire('x', { wait: 0 }), { code: 'BUSY', lock: 'x' });
    assert.deepEqual(await namesIn(ours.list()), ['x']);
    assert.deepEqual(await namesIn(ours.list({ prefix: 'x' })), ['x']);
    assert.deepEqual(await namesIn(whole.list()), ['a:', 'a:x', 'b:x']);
    await ours.ping();

    const states = ours.watch('x')[Symbol.asyncIterator]();
    assert.equal((await states.next()).value.holders.length, 1);
    const handle = await leases[0].detach();
    await assert.rejects(theirs.resume(handle), { code: 'INVALID_ARGUMENT', message: /prefix "b:"/ });
    assert.equal(await whole.resume(handle, ({ name }) => name), 'a:x');
    assert.deepEqual((await states.next()).value.holders, []);
    await states.return();

    await ours.once('job', { remember: '1h', share: true, history: true }, () => 7);
    assert.equal((await whole.once('a:job', { remember: '1h', share: true }, assert.fail)).value, 7);
    assert.deepEqual([(await ours.history('job')).length, await theirs.history('job')], [1, []]);
    await assert.rejects(ours.inspect('x'.repeat(511)), {
      message: /with its prefix must be 1 to 512 bytes/,
    });
  });
}

test('a fence goes by the whole name', async (t) => {
  const uri = server.uri();
  const [ours, whole] = [await client(t, uri, { prefix: 'a:' }), await client(t, uri)];
  const data = server.client.db('prefixed').collection('data');
  const stale = await ours.acquire('x');
  await whole.revoke('a:x', { token: stale.token, now: true });
  await whole.withLock('a:x', (lease) => fenced(lease, data).findOne({ _id: 1 }, { upsert: true }));
  await assert.rejects(fenced(stale, data).updateOne({ _id: 1 }, { $set: { by: 'stale' } }), {
    reason: 'fenced',
  });
});
