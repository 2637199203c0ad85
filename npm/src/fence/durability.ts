// The write concern that puts a stamp on disk. One that a crash or a failover undid would let an earlier holder
// in again. No one setting does that everywhere: a standalone server may acknowledge `majority` before its journal is flushed.

import { type Collection, databaseOf } from './basics.js';

const ON_STANDALONE = { w: 1, journal: true };
const ON_REPLICAS = { w: 'majority', journal: true };

/** Clients of replica sets and sharded clusters. A standalone server is asked each time, since it may have been restarted as a replica set. */
const replicated = new WeakSet<object>();

/** The data need not be on the same servers as the locks, so this asks its own. */
export async function durableOn(collection: Collection): Promise<object> {
  const database = await databaseOf(collection);
  if (!database || replicated.has(database.client)) return ON_REPLICAS;
  const { setName, isreplicaset, msg } = await database.command({ hello: 1 }, { readPreference: 'primary' });
  if (setName === undefined && !isreplicaset && msg !== 'isdbgrid') return ON_STANDALONE;
  replicated.add(database.client);
  return ON_REPLICAS;
}
