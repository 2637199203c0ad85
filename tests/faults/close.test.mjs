// What closed clients leave on the server, and in their process.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, standalone, until } from '../rig/index.mjs';
import { LONG, scene } from './scene.mjs';

const server = await standalone({ testCommands: true });
after(() => server.stop());

test('100 rounds of connect, one lock and close', { timeout: 120_000 }, async (t) => {
  const link = await proxy(server);
  t.after(() => link.stop());
  // The driver's monitor hangs up by itself at its next heartbeat, which must not pass for `close` doing so.
  const uri = link.uri(undefined, { heartbeatFrequencyMS: 600_000 });
  // Kept, so that the garbage collector cannot do the work of `close`.
  const clients = [];
  t.after(() => clients.splice(0));
  for (let round = 0; round < 100; round++) {
    const locks = await connect(uri);
    clients.push(locks);
    await locks.withLock('x', () => {});
    await locks.close();
  }

  await t.test('leave no socket', () => until(() => link.connections.open === 0, { timeout: 10_000 }));

  await t.test('leave no session', async () => {
    const ids = link.commands.flatMap(({ body }) => body.lsid?.id ?? []);
    // A refresh stores the sessions that are in use, and deletes those that were ended.
    await server.client.db().command({ refreshLogicalSessionCacheNow: 1 });
    const sessions = server.client.db('config').collection('system.sessions');
    assert.ok((await sessions.countDocuments()) > 0, "the rig's own session is stored");
    assert.equal(await sessions.countDocuments({ '_id.id': { $in: ids } }), 0);
  });
});

test('the timeout of close ends every call that waits for the server', { timeout: 60_000 }, async (t) => {
  const { a, link, untilLeases } = await scene(t, server, { timeout: '1h' });
  const [bare, travelling] = [await a.acquire('bare', { ttl: LONG }), await a.acquire('far', { ttl: LONG })];
  const body = a.withLock('body', { ttl: LONG }, ({ signal }) => once(signal, 'abort').then(() => 'done'));
  await until(async () => (await a.inspect('body')).holders.length === 1);

  link.freeze();
  const calls = [bare.release(), travelling.detach(), a.inspect('x'), a.releaseLock('y', 'job')];
  const codes = Promise.all(calls.map((call) => call.catch(({ code }) => code)));
  await Promise.all([a.close({ grace: '100ms' }), a.close({ grace: '100ms', timeout: '1s' })]);
  assert.deepEqual([await body, await codes], ['done', calls.map(() => 'UNAVAILABLE')]);

  // A process that stays still frees its locks, and the one whose handle nobody got.
  link.heal();
  for (const name of ['bare', 'far', 'body']) await untilLeases(name, 0);
});
