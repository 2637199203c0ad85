// Fencing: the application's own data refuses a holder that a later one has overtaken. The core's
// api/fence.rs stores the same fields, so that either language fences out the other.

import { fencedReadOptions, fencedUpdateOptions } from './arguments.js';
import { LockError } from './error.js';
import {
  type Collection,
  checkUpdate,
  isDuplicate,
  isObject,
  lost,
  misuse,
  overtaken,
} from './fence-basics.js';
import { Guard } from './fence-guard.js';
import { fencedModel, type Model } from './fence-model.js';
import { Lease as OurLease } from './lease.js';
import type { Lease } from './types.js';

/** A collection of the `mongodb` driver, version 6 or later, or a Mongoose model. */
export interface CollectionLike<T = unknown> {
  findOneAndUpdate(...args: never[]): PromiseLike<T | null>;
}

/**
 * A collection as one lease may use it. A filter must pick out one document, by `_id` or by the fields of a
 * unique index. If it asks for more, such as a state, and the document does not match, the document is stamped
 * all the same. Both calls reject with `LOST` if the lease is not held or the document has a later stamp.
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
  updateOne(
    filter: object,
    update: object,
    options?: {
      upsert?: boolean | undefined;
      /** Which elements of an array the update's `$[name]` stands for. */
      arrayFilters?: object[] | undefined;
      /** Whether a Mongoose model runs its update validators. */
      runValidators?: boolean | undefined;
    },
  ): Promise<boolean>;
}

/**
 * Fences the documents of a Mongoose model, as for a collection, and with the model's own hooks. Its schema must
 * declare `_fence: { type: Object, select: false }`.
 */
export function fenced<T>(lease: Lease, model: { hydrate(...args: never[]): T }): Fenced<T>;
/**
 * Reads and writes single documents of `collection` in a way that fails, and changes nothing, once a later
 * holder of this lock has done the same to that document.
 */
export function fenced<T>(lease: Lease, collection: CollectionLike<T>): Fenced<T>;
export function fenced<T>(lease: Lease, collection: object): Fenced<T> {
  checkExclusive(lease);
  const target = asTarget(lease, collection);
  const calls = isModel(target) ? fencedModel(lease, target) : new Guard(lease, target);
  const check = (filter: object) => {
    if (!isObject(filter)) throw misuse(lease, 'filter must be an object');
    if (!lease.isHeld) throw lost(lease);
  };

  return {
    async findOne(filter, options) {
      const checked = fencedReadOptions(options, 'options');
      check(filter);
      return (await calls.findOne(filter, checked)) as T | null;
    },

    async updateOne(filter, update, options) {
      const checked = fencedUpdateOptions(options, 'options');
      checkUpdate(lease, update);
      check(filter);
      const { matchedCount, upsertedCount } = await calls.updateOne(filter, update, checked);
      return matchedCount + upsertedCount > 0;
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
  const target = isModel(given) ? given.collection : given;
  if (typeof session?.inTransaction !== 'function' || !session.inTransaction()) {
    throw misuse(lease, 'the session is not in a transaction');
  }
  // Not the bare name, so that even in the collection of locks no transaction can block a renewal.
  const _id = { lock: OurLease.storedName(lease) };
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

/** Among leases that hold together, a higher token does not mean that the lower one is stale. */
function checkExclusive(lease: unknown): void {
  if (!(lease instanceof OurLease)) throw new LockError('INVALID_ARGUMENT', 'lease must be a Lease');
  if (OurLease.holdsWithOthers(lease)) {
    throw misuse(lease, 'only an exclusive lease can fence, not one taken with shared or limit');
  }
}

function asTarget(lease: Lease, collection: object): Collection | Model {
  if (typeof Object(collection).findOneAndUpdate === 'function') return collection as Collection | Model;
  throw misuse(lease, 'collection must be a MongoDB collection or a Mongoose model');
}

function isModel(target: Collection | Model): target is Model {
  return (target as Partial<Model>).schema !== undefined;
}
