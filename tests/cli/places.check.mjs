// The places of places.test.mjs that take a cluster, or another version of MongoDB.

import { after, test } from 'node:test';
import { sharded, skewedServerClock, standalone } from '../rig/index.mjs';
import { assertAccepted, assertRefused, leastUser } from './places.mjs';

const cluster = await sharded({ auth: true });
after(() => cluster.stop());

test('a collection may be sharded by _id, and by nothing else', async (t) => {
  await cluster.shardCollection('by_id.locks');
  for (const uri of [cluster.uri('by_id'), await leastUser(cluster, 'by_id')]) await assertAccepted(t, uri);

  await cluster.shardCollection('by_token.locks', { token: 'hashed' });
  for (const uri of [cluster.uri('by_token'), await leastUser(cluster, 'by_token')]) {
    await assertRefused(t, uri, /sharded by something other than _id/);
  }
  await cluster.shardCollection('one_chunk.locks', { token: 1 });
  await assertRefused(t, cluster.uri('one_chunk'), /sharded by something other than _id/);
});

test('the databases that a cluster keeps for itself are refused', async (t) => {
  await assertRefused(t, cluster.uri('local'), /"local" is not replicated/);
  await assertRefused(t, cluster.uri('config'), /"config" belongs to MongoDB/);
});

test('a router with a wrong clock is accepted, since it judges no lease', async (t) => {
  const fast = await cluster.addRouter(await skewedServerClock(100));
  await assertAccepted(t, fast.uri('app'));
});

test('a server without a journal is refused', async (t) => {
  // Later versions cannot turn the journal off.
  Object.assign(process.env, { MONGO_LOCKED_TEST_VERSION: '5.0', MONGOD_BIN: '' });
  const server = await standalone({ args: ['--nojournal'] });
  t.after(() => server.stop());
  await assertRefused(t, server.uri(), /keeps no journal/);
});
