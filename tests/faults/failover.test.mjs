// A replica set of three whose primary or majority fails. The cases share the set, and so take turns.

import assert from 'node:assert/strict';
import { after, afterEach, test } from 'node:test';
import { replicaSet, until } from '../rig/index.mjs';
import { connectPatiently, LONG, scene } from './scene.mjs';

const set = await replicaSet({ members: 3, electionTimeout: 2000, isolable: true });
after(() => set.stop());
afterEach(() => set.healthy());

const PATIENT = { timeout: '1 min' };

test('w=0 and readPreference=secondary in the URI let no second holder in when the primary dies', async (t) => {
  const query = { w: 0, readPreference: 'secondary', readConcernLevel: 'local' };
  const { a, link, uri } = await scene(t, set, { query, ...PATIENT });
  const lease = await a.acquire('x', { ttl: LONG });
  await a.inspect('x');
  const [grant] = link.commands;
  assert.equal(grant.body.writeConcern.w, 'majority');
  const primary = await set.primary();
  await primary.kill();

  const rival = await connectPatiently(uri, PATIENT);
  assert.equal(await rival.tryAcquire('x'), null);
  await lease.release();
  assert.ok((await rival.tryAcquire('x')).token > lease.token);
  await rival.close();
  for (const { body } of link.commands.filter(({ name }) => name !== 'hello')) {
    assert.notEqual(body.writeConcern?.w, 0);
    assert.ok(!body.$readPreference?.mode.startsWith('secondary'));
  }
  await primary.start();
});

test('a primary that is cut off grants nothing, and its writes roll back', async (t) => {
  const { b, database } = await scene(t, set);
  const primary = await set.primary();
  const stranded = await connectPatiently(`mongodb://${primary.host}/${database}?directConnection=true`, {
    timeout: '3s',
  });
  t.after(() => stranded.close());
  const local = primary.client.db(database).collection('locks');

  primary.isolate();
  const refused = assert.rejects(stranded.tryAcquire('x', { ttl: LONG }), { code: 'UNAVAILABLE' });
  await until(() => local.findOne({ 'leases.0': { $exists: true } }), { what: 'the unreplicated grant' });
  await refused;
  await set.primary();
  const lease = await b.acquire('x', { ttl: LONG });

  primary.rejoin();
  await set.healthy();
  await lease.release();
});

test('a release that only a cut-off primary has is repeated on the next', async (t) => {
  const { a, b } = await scene(t, set, PATIENT);
  const lease = await a.acquire('x', { ttl: LONG });
  const primary = await set.primary();
  primary.isolate();
  try {
    await lease.release();
    await set.primary();
    const next = await b.acquire('x', { wait: '1 min' });
    assert.deepEqual([next.token > lease.token, next.previous], [true, null]);
  } finally {
    primary.rejoin();
  }
});

test('a lease outlives a step-down and a frozen primary, and a waiter still gets its turn', async (t) => {
  const { a, b, database, untilLeases } = await scene(t, set);
  const lease = await a.acquire('x');
  const waiting = b.acquire('x');
  await untilLeases('x', 2);
  await (await set.primary()).stepDown();

  const frozen = await set.primary();
  await set.healthy();
  frozen.freeze();
  const renewed = { leases: { $elemMatch: { token: lease.token, renewedAt: { $gt: new Date() } } } };
  try {
    const documents = (await set.primary()).client.db(database).collection('locks');
    await until(() => documents.findOne(renewed), { what: 'a renewal on the next primary' });
  } finally {
    frozen.thaw();
  }
  assert.ok(lease.isHeld);
  await lease.release();
  assert.ok((await waiting).token > lease.token);
});

test('without a majority every call is unavailable in bounded time, and says why', async (t) => {
  const { a, link } = await scene(t, set, { timeout: '3s' });
  const primary = await set.primary();
  const secondaries = set.members.filter((member) => member !== primary);
  const refusal = (call) => until(() => call.then(assert.fail, (error) => error));
  const assertUnavailable = async (cause) => {
    const calls = [a.tryAcquire('x'), a.acquire('y'), a.acquireLock('z', new Date(Date.now() + 60_000), 1)];
    for (const error of await Promise.all(calls.map(refusal))) {
      assert.equal(error.code, 'UNAVAILABLE');
      assert.match(error.message, cause);
    }
  };

  for (const member of secondaries) member.freeze();
  try {
    // The primary steps down in the middle of these, which may then be the last thing that they hear.
    await assertUnavailable(/majority|primary|interrupted/i);
    await until(async () => (await primary.hello())?.secondary, { what: 'the primary to step down' });
    link.disconnect();
    await assertUnavailable(/majority/);
  } finally {
    for (const member of secondaries) member.thaw();
  }
});
