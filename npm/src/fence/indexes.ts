// Each collection's indexes, which are looked up once and then remembered for as long as its client lives.

import { type Collection, databaseOf, type Index } from './basics.js';

const NAMESPACE_NOT_FOUND = 26;

/** By client and then by namespace, since the driver makes a new object for each `db.collection(name)`. */
const remembered = new WeakMap<object, Map<string, Promise<Index[]>>>();

/** The remembered indexes if they `suffice`. Otherwise it asks the server, so that a new index helps at once. */
export async function indexesOf(
  collection: Collection,
  suffice: (indexes: Index[]) => boolean,
): Promise<Index[]> {
  const database = await databaseOf(collection);
  const owner = database?.client ?? collection;
  const byNamespace = remembered.get(owner) ?? new Map<string, Promise<Index[]>>();
  remembered.set(owner, byNamespace);
  const namespace = `${database?.databaseName}.${collection.collectionName}`;

  // With nothing remembered there must be no `await`, or calls that begin together would each ask.
  const earlier = byNamespace.get(namespace);
  const known = earlier && (await earlier.catch(() => undefined));
  if (known && suffice(known)) return known;

  // This has no session, since a transaction may not list indexes.
  const fresh = collection.indexes({ readPreference: 'primary' }).catch((error) => {
    if (error?.code === NAMESPACE_NOT_FOUND) return [];
    throw error;
  });
  byNamespace.set(namespace, fresh);
  return fresh;
}
