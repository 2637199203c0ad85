// Fencing: the application's own data refuses a holder that a later one has overtaken. The Rust crate's
// api/fence.rs stores the same fields, so that either language fences out the other.

import { flag, guarded, invalid, options } from '../client/arguments.js';
import { Lease as OurLease } from '../client/lease.js';
import type { Lease } from '../common/types.js';
import { type Collection, isObject, lost, misuse, type Session } from './basics.js';
import { fencedModel } from './model.js';
import { type Model, sessionOf } from './mongoose.js';
import { Stamper } from './stamper.js';
import { checkUpdate } from './update.js';

const session = guarded((value) => {
  if (value === null || typeof Object(value).inTransaction === 'function') return value as Session | null;
  throw invalid("session must be a session of the collection's own client");
});

const arrayFilters = guarded((value) => {
  if (Array.isArray(value) && value.every((filter) => typeof filter === 'object' && filter))
    return value as object[];
  throw invalid('arrayFilters must be an array of filters');
});

const fenceOptions = options({ session });
const readOptions = callOptions(options({ upsert: flag }));
const updateOptions = callOptions(options({ upsert: flag, runValidators: flag, arrayFilters }));

/** A collection of the `mongodb` driver, version 6 or later, or a Mongoose model. */
export interface CollectionLike<T = unknown> {
  findOneAndUpdate(...args: never[]): PromiseLike<T | null>;
}

interface FenceOptions {
  /**
   * The calls run on this session, and inside its transaction if it has one. A refused call aborts that
   * transaction on the server, so that it cannot commit even if the error is caught.
   */
  session?: { inTransaction(): boolean } | null | undefined;
}

/**
 * A collection as one lease may use it. A filter must pick out one document, by `_id` or by the fields of a
 * unique index, or the call rejects with `INVALID_ARGUMENT`. If it asks for more, such as a state, and the
 * document does not match, the document is stamped all the same. Both calls reject with `LOST` if the lease is
 * not held or the document has a later stamp.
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
   * object of operators, or a pipeline of `$set`, `$addFields` and `$unset`, and must leave `_fence` alone.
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
 * declare `_fence: { type: Object, select: false }`. The document from `findOne` is fenced too, in its
 * `save`, `updateOne` and `deleteOne`.
 */
export function fenced<T>(
  lease: Lease,
  model: { hydrate(...args: never[]): T },
  options?: FenceOptions,
): Fenced<T>;
/**
 * Reads and writes single documents of `collection` in a way that fails, and changes nothing, once a later
 * holder of this lock has done the same to that document.
 */
export function fenced<T>(lease: Lease, collection: CollectionLike<T>, options?: FenceOptions): Fenced<T>;
export function fenced<T>(lease: Lease, collection: object, options?: FenceOptions): Fenced<T> {
  checkExclusive(lease);
  const target = asTarget(lease, collection);
  const inSession = fenceOptions(options, 'options');
  const stamper = isModel(target)
    ? new Stamper(lease, target.collection, () => target.init())
    : new Stamper(lease, target);
  const calls = isModel(target) ? fencedModel(lease, target, stamper) : stamper;

  /** Checks a call before Mongoose can alter it or run a hook, and gives its options. */
  function check<R>(filter: object, read: () => R) {
    const session = isModel(target) ? sessionOf(target, inSession.session) : inSession.session;
    return stamper.abortingIfRefused(session, () => {
      const checked = read();
      if (!isObject(filter)) throw misuse(lease, 'filter must be an object');
      if (!lease.isHeld) throw lost(lease);
      return { ...checked, ...inSession };
    });
  }

  return {
    async findOne(filter, options) {
      const checked = await check(filter, () => readOptions(options, 'options'));
      return (await calls.findOne(filter, checked)) as T | null;
    },

    async updateOne(filter, update, options) {
      const checked = await check(filter, () => {
        checkUpdate(lease, update);
        return updateOptions(options, 'options');
      });
      const { matchedCount, upsertedCount } = await calls.updateOne(filter, update, checked);
      return matchedCount + upsertedCount > 0;
    },
  };
}

/** The driver takes a session with each call, so that is where people will try to put it. */
function callOptions<T>(read: (value: unknown, argument: string) => T) {
  return guarded((value, argument) => {
    if (!('session' in Object(value))) return read(value, argument);
    throw invalid('give the session to the fence, as in fenced(lease, collection, { session })');
  });
}

/** Among leases that hold together, a higher token does not mean that the lower one is stale. */
function checkExclusive(lease: unknown): void {
  if (!(lease instanceof OurLease)) throw invalid('lease must be a Lease');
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
