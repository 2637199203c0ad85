// Fencing: the application's own data refuses a holder that a later one has overtaken. The core's
// api/fence.rs stores the same fields, so that either language fences out the other.

import { fenceOptions } from './arguments.js';
import { LockError } from './error.js';
import { Lease as OurLease } from './lease.js';
import type { Lease } from './types.js';

/** The field in which a document keeps, for each lock, the highest token that has touched it. */
const STAMPS = '_fence';
const DUPLICATE_KEY = 11000;
const STAGES_THAT_KEEP_STAMPS = ['$set', '$addFields', '$unset'];
// A stamp that rolled back would let an earlier holder in again.
const MAJORITY = { w: 'majority' };

/** A collection of the `mongodb` driver, version 6 or later, or a Mongoose model. */
export interface CollectionLike<T = unknown> {
  findOneAndUpdate(...args: never[]): PromiseLike<T | null>;
}

/**
 * A collection as one lease may use it. A filter must pick out one document, by `_id` or by the fields of a
 * unique index. Both calls reject with `LOST` if the lease is not held or the document has a later stamp.
 */
export interface Fenced<T> {
  /**
   * Reads a document and stamps it in one step, so that no earlier holder can change it afterwards. After a
   * plain read one still could, until your first write. With `upsert`, a missing document is created from the
   * filter's fields, which keeps an earlier holder from creating it.
   */
  findOne(filter: object, options?: { upsert?: boolean | undefined }): Promise<T | null>;
  /**
   * Updates a document and stamps it in one step, and says whether one matched or was created. `update` is an
   * object of operators, or a pipeline of `$set`, `$addFields` and `$unset`.
   */
  updateOne(filter: object, update: object, options?: { upsert?: boolean | undefined }): Promise<boolean>;
}

/** What we use of a collection or a model. Only a model has the optional members. */
interface Target {
  countDocuments(filter: object, options: object): PromiseLike<number>;
  findOneAndUpdate(filter: object, update: object, options: object): PromiseLike<unknown>;
  updateOne(filter: object, update: object, options: object): PromiseLike<Updated>;
  insertMany(documents: object[], options: object): PromiseLike<unknown>;
  schema?: { path(name: string): { instance: string } | undefined };
  base?: { trusted(condition: object): object };
  collection?: Target;
}

type Write<R> = (filter: object, options: object) => Promise<R>;
type Updated = { matchedCount: number; upsertedCount: number };

/** Fences the documents of a Mongoose model, as for a collection. Its schema must declare `_fence: Object`. */
export function fenced<T>(lease: Lease, model: { hydrate(...args: never[]): T }): Fenced<T>;
/**
 * Reads and writes single documents of `collection` in a way that fails, and changes nothing, once a later
 * holder of this lock has done the same to that document.
 */
export function fenced<T>(lease: Lease, collection: CollectionLike<T>): Fenced<T>;
export function fenced<T>(lease: Lease, collection: object): Fenced<T> {
  checkExclusive(lease);
  const target = asTarget(lease, collection);
  const isModel = target.schema !== undefined;
  // Strict mode would drop an undeclared stamp in silence, and turning it off would let any field through.
  if (isModel && target.schema?.path(STAMPS)?.instance !== 'Mixed') {
    throw misuse(lease, `the model's schema must declare \`${STAMPS}: Object\``);
  }
  const path = stampPath(lease.name);
  const token = BigInt(lease.token);
  const stamp = { [path]: token };

  /** Runs `write` on the document unless it has a later stamp. */
  async function guard<R>(filter: object, options: unknown, write: Write<R>): Promise<R | null> {
    if (!isObject(filter)) throw misuse(lease, 'filter must be an object');
    const { upsert } = fenceOptions(options, 'options');
    if (!lease.isHeld) throw lost(lease);
    // Mongoose's `sanitizeFilter` would take our operators for a value.
    const where = (condition: object) => ({
      ...filter,
      [path]: target.base?.trusted(condition) ?? condition,
    });
    const attempt = (upsert: boolean) =>
      write(where({ $not: { $gt: token } }), { upsert, writeConcern: MAJORITY });
    const refuseIfOvertaken = async () => {
      const count = target.countDocuments(where({ $gt: token }), { limit: 1, readPreference: 'primary' });
      if (await count) throw overtaken(lease);
    };

    // Not an upsert yet: to that, a document with a later stamp looks like none at all.
    const found = await attempt(false);
    if (found) return found;
    await refuseIfOvertaken();
    if (!upsert) return null;
    return attempt(true).catch(async (error) => {
      if (isDuplicate(error)) await refuseIfOvertaken();
      throw error;
    });
  }

  return {
    findOne: (filter, options) =>
      guard(filter, options, async (filter, options) => {
        // A read must not move a model's `updatedAt`.
        const timestamps = isModel && { timestamps: { createdAt: true, updatedAt: false } };
        const reading = { ...options, ...timestamps, projection: { [STAMPS]: 0 }, returnDocument: 'after' };
        return (await target.findOneAndUpdate(filter, { $set: { ...stamp } }, reading)) as T | null;
      }),

    async updateOne(filter, update, options) {
      const stamped = withStamp(lease, update, stamp);
      const pipeline = isModel && Array.isArray(stamped) && { updatePipeline: true };
      const updated = await guard(filter, options, async (filter, options) => {
        const result = await target.updateOne(filter, stamped, { ...options, ...pipeline });
        return result.matchedCount + result.upsertedCount > 0;
      });
      return updated === true;
    },
  };
}

/**
 * Keeps the transaction on `session` from committing after one that a later holder of this lock has fenced.
 * Call it in every attempt. `fences` is a collection kept for this purpose, the same for all holders.
 *
 * When it rejects with `LOST` the server has aborted the transaction, which cannot commit even if the error
 * is ignored. The driver's errors pass through as they are, so that it can retry.
 */
export async function fenceTransaction(
  lease: Lease,
  fences: CollectionLike,
  session: { inTransaction(): boolean },
): Promise<void> {
  checkExclusive(lease);
  const given = asTarget(lease, fences);
  const target = (given.schema && given.collection) ?? given;
  if (typeof session?.inTransaction !== 'function' || !session.inTransaction()) {
    throw misuse(lease, 'the session is not in a transaction');
  }
  // Not the bare name, so that even in the collection of locks no transaction can block a renewal.
  const _id = { lock: lease.name };
  const token = BigInt(lease.token);
  if (!lease.isHeld) {
    // This fails, which aborts the transaction on the server. After an abort through the driver, the
    // caller's further writes would run outside any transaction.
    await Promise.allSettled([target.insertMany([{ _id }, { _id }], { session })]);
    throw lost(lease);
  }
  // Past a later token this inserts, and collides. The count makes every call a real write: one that
  // changed nothing would not conflict with a successor's transaction.
  const update = { $set: { token }, $inc: { transactions: 1 } };
  try {
    await target.updateOne({ _id, token: { $lte: token } }, update, { session, upsert: true });
  } catch (error) {
    throw isDuplicate(error) ? overtaken(lease) : error;
  }
}

/**
 * Tokens of different locks say nothing about each other, so each lock has a stamp of its own. The prefix keeps
 * a name such as `constructor` from being dropped as unsafe.
 */
function stampPath(name: string): string {
  return `${STAMPS}.@${name.replaceAll('%', '%25').replaceAll('.', '%2E').replaceAll('\0', '%00')}`;
}

function withStamp(lease: Lease, update: unknown, stamp: object): object {
  if (Array.isArray(update)) {
    const keepsStamps = (stage: unknown) =>
      isObject(stage) && Object.keys(stage).every((key) => STAGES_THAT_KEEP_STAMPS.includes(key));
    if (update.every(keepsStamps)) return [...update, { $set: stamp }];
  } else if (isObject(update)) {
    const { $set = {} } = update;
    const keys = Object.keys(update);
    if (keys.length > 0 && keys.every((key) => key.startsWith('$')) && isObject($set)) {
      return { ...update, $set: { ...$set, ...stamp } };
    }
  }
  throw misuse(lease, 'update must be operators such as $set, or a pipeline of $set, $addFields and $unset');
}

/** Among leases that hold together, a higher token does not mean that the lower one is stale. */
function checkExclusive(lease: unknown): void {
  if (!(lease instanceof OurLease)) throw new LockError('INVALID_ARGUMENT', 'lease must be a Lease');
  if (OurLease.holdsWithOthers(lease)) {
    throw misuse(lease, 'only an exclusive lease can fence, not one taken with shared or limit');
  }
}

function asTarget(lease: Lease, collection: object): Target {
  if (typeof Object(collection).findOneAndUpdate === 'function') return collection as Target;
  throw misuse(lease, 'collection must be a MongoDB collection or a Mongoose model');
}

/** Only a plain object survives spreading: an ObjectId or a Map would become a filter that matches anything. */
function isObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function isDuplicate(error: unknown): boolean {
  return Object(error).code === DUPLICATE_KEY;
}

function misuse({ name }: Lease, message: string): LockError {
  return new LockError('INVALID_ARGUMENT', `lock ${JSON.stringify(name)}: ${message}`, { lock: name });
}

function overtaken({ name }: Lease): LockError {
  const message = `lock ${JSON.stringify(name)}: the lease was lost: a later holder has fenced it out`;
  return new LockError('LOST', message, { lock: name, reason: 'fenced' });
}

function lost({ name, signal }: Lease): LockError {
  const { message = `lock ${JSON.stringify(name)}: the lease was released`, reason } = signal.reason ?? {};
  return new LockError('LOST', message, { lock: name, ...(reason && { reason }) });
}
