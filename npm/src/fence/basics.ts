// What the parts of fencing share: the driver's types, its view of values, and the errors.

import { isMap } from 'node:util/types';
import { toError } from '../bridge/protocol.js';
import { Lease as OwnLease } from '../client/lease.js';
import { errorAbout, type LockError } from '../common/error.js';
import type { Lease } from '../common/types.js';

/** The field in which a document keeps, for each lock, the highest token that has touched it. */
export const STAMPS = '_fence';

export type Fields = Record<string, unknown>;

export interface Updated {
  matchedCount: number;
  upsertedCount: number;
}

export interface Session {
  inTransaction(): boolean;
}

export interface Index {
  name: string;
  key: Fields;
  unique?: boolean;
  sparse?: boolean;
  collation?: Fields;
  partialFilterExpression?: Fields;
}

/** What we use of the driver's collection, or of Mongoose's wrapper around one. */
export interface Collection {
  collectionName: string;
  countDocuments(filter: object, options: object): Promise<number>;
  findOneAndUpdate(filter: object, update: object, options: object): Promise<unknown>;
  updateOne(filter: object, update: object, options: object): Promise<Updated>;
  deleteOne(filter: object, options: object): Promise<{ deletedCount: number }>;
  indexes(options: object): Promise<Index[]>;
}

interface Database {
  client: object;
  databaseName: string;
  command(
    command: object,
    options: object,
  ): Promise<{ setName?: string; isreplicaset?: boolean; msg?: string }>;
}

/** Mongoose keeps it in `conn`. The driver has had it in `s` for longer than in public. */
export async function databaseOf(collection: Collection): Promise<Database | undefined> {
  const { conn, s, db } = collection as { conn?: { db?: Database }; s?: { db?: Database }; db?: Database };
  // Mongoose has no database until it has connected, and holds back a query until then.
  if (conn && !conn.db) await collection.countDocuments({ _id: { $in: [] } }, {});
  return conn?.db ?? s?.db ?? db;
}

/** Only a plain object survives spreading: an ObjectId or a Map would become a filter that matches anything. */
export function isObject(value: unknown): value is Fields {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** `value` as the driver sends it, which is after its `toBSON`, and with a Map as a document. */
export function asSent(value: unknown): unknown {
  const sent = typeof Object(value).toBSON === 'function' ? Object(value).toBSON() : value;
  return isMap(sent) ? Object.fromEntries(sent) : sent;
}

export function misuse({ name }: Lease, message: string): LockError {
  return errorAbout(name, 'INVALID_ARGUMENT', message);
}

export function overtaken({ name }: Lease): LockError {
  return errorAbout(name, 'LOST', 'the lease was lost: a later holder has fenced it out', {
    reason: 'fenced',
  });
}

/** A fence says `LOST` of any lease that is not held, even if it has ended because its client closed. */
export function lost(lease: Lease): LockError {
  const loss = OwnLease.loss(lease);
  return loss ? toError({ ...loss, code: 'LOST' }) : errorAbout(lease.name, 'LOST', 'the lease was released');
}
