// What closed clients leave on the server.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, standalone, until } from '../rig/index.mjs';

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
