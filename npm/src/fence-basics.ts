// What the parts of fencing share: the driver's types, the checks of arguments, and the errors.

import { LockError } from './error.js';
import type { Lease } from './types.js';

/** The field in which a document keeps, for each lock, the highest token that has touched it. */
export const STAMPS = '_fence';

const DUPLICATE_KEY = 11000;
const STAGES_THAT_KEEP_STAMPS = ['$set', '$addFields', '$unset'];

export type Fields = Record<string, unknown>;

export interface Updated {
  matchedCount: number;
  upsertedCount: number;
}

export interface Index {
  key: Fields;
  unique?: boolean;
  partialFilterExpression?: Fields;
}

/** What we use of the driver's collection, or of Mongoose's wrapper around one. */
export interface Collection {
  countDocuments(filter: object, options: object): Promise<number>;
  findOneAndUpdate(filter: object, update: object, options: object): Promise<unknown>;
  updateOne(filter: object, update: object, options: object): Promise<Updated>;
  insertMany(documents: object[], options: object): Promise<unknown>;
  indexes(): Promise<Index[]>;
}

/** Refuses an update that would drop the stamps. */
export function checkUpdate(lease: Lease, update: unknown): asserts update is Fields | Fields[] {
  const keepsStamps = (stage: unknown) =>
    isObject(stage) && Object.keys(stage).every((key) => STAGES_THAT_KEEP_STAMPS.includes(key));
  const isOperators = ({ $set = {}, ...rest }: Fields) =>
    isObject($set) && Object.keys(rest).every((key) => key.startsWith('$'));
  if (Array.isArray(update) && update.every(keepsStamps)) return;
  if (isObject(update) && Object.keys(update).length > 0 && isOperators(update)) return;
  throw misuse(lease, 'update must be operators such as $set, or a pipeline of $set, $addFields and $unset');
}

/** Only a plain object survives spreading: an ObjectId or a Map would become a filter that matches anything. */
export function isObject(value: unknown): value is Fields {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function isDuplicate(error: unknown): boolean {
  return Object(error).code === DUPLICATE_KEY;
}

export function misuse({ name }: Lease, message: string): LockError {
  return new LockError('INVALID_ARGUMENT', `lock ${JSON.stringify(name)}: ${message}`, { lock: name });
}

export function overtaken({ name }: Lease): LockError {
  const message = `lock ${JSON.stringify(name)}: the lease was lost: a later holder has fenced it out`;
  return new LockError('LOST', message, { lock: name, reason: 'fenced' });
}

export function lost({ name, signal }: Lease): LockError {
  const { message = `lock ${JSON.stringify(name)}: the lease was released`, reason } = signal.reason ?? {};
  return new LockError('LOST', message, { lock: name, ...(reason && { reason }) });
}
