// The write concern that puts a stamp on disk. One that a crash or a failover undid would let an earlier holder
// in again. The core's store/mongo/topology.rs says why no one setting does that everywhere.

import type { Collection } from './fence-basics.js';

const ON_STANDALONE = { w: 1, journal: true };
const ON_REPLICAS = { w: 'majority', journal: true };

interface Database {
  command(
    command: object,
    options: object,
  ): Promise<{ setName?: string; isreplicaset?: boolean; msg?: string }>;
}

/** A standalone server is asked each time, since it may have been restarted as a replica set. */
const replicated = new WeakSet<Database>();

/** The data need not be on the same servers as the locks, so this asks its own. */
export async function durableOn(collection: Collection): Promise<object> {
  // Mongoose has no database until it has connected, and holds back a query until then.
  if ('conn' in collection && !databaseOf(collection))
    await collection.countDocuments({ _id: { $in: [] } }, {});
  const database = databaseOf(collection);
  if (!database || replicated.has(database)) return ON_REPLICAS;
  const { setName, isreplicaset, msg } = await database.command({ hello: 1 }, { readPreference: 'primary' });
  if (setName === undefined && !isreplicaset && msg !== 'isdbgrid') return ON_STANDALONE;
  replicated.add(database);
  return ON_REPLICAS;
}

/** Mongoose keeps it in `conn`. The driver has had it in `s` for longer than in public. */
function databaseOf(collection: object): Database | undefined {
  const { conn, s, db } = collection as { conn?: { db?: Database }; s?: { db?: Database }; db?: Database };
  return conn?.db ?? s?.db ?? db;
}
