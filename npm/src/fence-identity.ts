// Which document a filter is about, apart from the state that it wants that document to be in.

import { isRegExp } from 'node:util/types';
import { type Collection, type Fields, type Index, isObject } from './fence-basics.js';

/** Unauthorized and NamespaceNotFound: there are no indexes that this user can know of. */
const NO_INDEXES = [13, 26];

type Condition = [field: string, condition: unknown];

/**
 * The parts of `filter` that identify a document, by `_id` or by a unique index. Each may pick out another
 * document, or none. A filter that has nothing but such a part gives none.
 */
export async function identitiesIn(filter: Fields, collection: Collection): Promise<Fields[]> {
  const conditions = conditionsOf(filter);
  if (conditions.length < 2) return [];
  const byId = narrow(conditions, { key: { _id: 1 } });
  if (byId) return [byId];
  const indexes = await collection.indexes().catch((error) => {
    if (NO_INDEXES.includes(error?.code)) return [];
    throw error;
  });
  const narrower = indexes.filter(({ unique, key }) => unique && Object.keys(key).length < conditions.length);
  return narrower.map((index) => narrow(conditions, index)).filter((identity) => identity !== undefined);
}

/** Whether `filter` allows only one value of `field`. */
export function pins(filter: Fields, field: string): boolean {
  return narrow(conditionsOf(filter), { key: { [field]: 1 } }) !== undefined;
}

function narrow(
  conditions: Condition[],
  { key, partialFilterExpression: covered }: Index,
): Fields | undefined {
  // A partial index is unique only among the documents that it covers.
  const identity: Fields = covered ? { $and: [covered] } : {};
  for (const field of Object.keys(key)) {
    const [value] = conditions.flatMap(([name, condition]) => (name === field ? onlyValueOf(condition) : []));
    if (value === undefined) return undefined;
    identity[field] = { $eq: value };
  }
  return identity;
}

/** All that a document must satisfy, with `$and` opened up. */
function conditionsOf(filter: Fields): Condition[] {
  return Object.entries(filter).flatMap(([name, condition]): Condition[] =>
    name === '$and' && Array.isArray(condition) ? condition.flatMap(conditionsOf) : [[name, condition]],
  );
}

/** The one value that a condition allows, in an array that is empty if it allows several. */
function onlyValueOf(condition: unknown): unknown[] {
  if (isRegExp(condition) || Object(condition)._bsontype === 'BSONRegExp') return [];
  if (!isObject(condition) || !Object.keys(condition).some((key) => key.startsWith('$'))) return [condition];
  if ('$eq' in condition) return [condition.$eq];
  return Array.isArray(condition.$in) && condition.$in.length === 1 ? onlyValueOf(condition.$in[0]) : [];
}
