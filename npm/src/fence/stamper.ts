// Reads and writes that stamp a document, and pass over one with a later stamp.

import { randomInt } from 'node:crypto';
import { Lease as OurLease } from '../client/lease.js';
import { LockError } from '../common/error.js';
import type { Lease } from '../common/types.js';
import {
  type Collection,
  type Fields,
  type Index,
  lost,
  misuse,
  overtaken,
  type Session,
  STAMPS,
  type Updated,
} from './basics.js';
import { durableOn } from './durability.js';
import { type Identity, Selector } from './identity.js';
import { indexesOf } from './indexes.js';
import { checkUpdate, withStamp } from './update.js';

/** The driver's options. Those named here also apply to the commands that follow a miss. */
export interface DriverOptions {
  upsert?: boolean | undefined;
  session?: Session | null | undefined;
  collation?: Fields;
  maxTimeMS?: unknown;
}

const UNAUTHORIZED = 13;
const CONFLICTING_OPERATORS = 40;
const NO_SUCH_TRANSACTION = 251;
const DUPLICATE_KEY = 11000;

const NONCE = `${STAMPS}.nonce`;
const NONCES = 2 ** 48 - 1;

const NOT_UPDATED = {
  acknowledged: true,
  matchedCount: 0,
  modifiedCount: 0,
  upsertedCount: 0,
  upsertedId: null,
};

export class Stamper {
  /** Where a document has the stamp of this lease's lock. */
  readonly path: string;
  readonly #lease: Lease;
  readonly #collection: Collection;
  readonly #token: bigint;
  readonly #indexesBuilt: (() => Promise<unknown>) | undefined;

  /** `indexesBuilt` waits for the indexes that the application is known to be making. */
  constructor(lease: Lease, collection: Collection, indexesBuilt?: () => Promise<unknown>) {
    this.path = stampPath(OurLease.storedName(lease));
    this.#lease = lease;
    this.#collection = collection;
    this.#token = BigInt(lease.token);
    this.#indexesBuilt = indexesBuilt;
  }

  get stamp(): Fields {
    return { [this.path]: this.#token };
  }

  unlessOvertaken(filter: object): Fields {
    return { ...filter, [this.path]: { $not: { $gt: this.#token } } };
  }

  findOne(filter: object, options: DriverOptions): Promise<unknown> {
    return this.findOneAndUpdate(filter, { $set: {} }, { projection: { [STAMPS]: 0 }, ...options });
  }

  findOneAndUpdate(
    filter: object,
    update: object,
    options: DriverOptions & { projection?: Fields },
  ): Promise<unknown> {
    const after = { returnDocument: 'after', includeResultMetadata: false };
    return this.#apply(filter, options, (filter, options) =>
      this.#collection.findOneAndUpdate(filter, this.#stamped(update, options), { ...options, ...after }),
    );
  }

  async updateOne(filter: object, update: object, options: DriverOptions): Promise<Updated> {
    const updated = await this.#apply(filter, options, async (filter, options) => {
      const result = await this.#collection.updateOne(filter, this.#stamped(update, options), options);
      return result.matchedCount + result.upsertedCount > 0 ? result : null;
    });
    return updated ?? { ...NOT_UPDATED };
  }

  async deleteOne(filter: object, options: DriverOptions): Promise<object> {
    const deleted = await this.#apply(filter, options, async (filter, options) => {
      const result = await this.#collection.deleteOne(filter, options);
      return result.deletedCount > 0 ? result : null;
    });
    return deleted ?? { acknowledged: true, deletedCount: 0 };
  }

  /** Runs `work`, and if that ends in one of our errors, aborts the session's transaction. */
  async abortingIfRefused<R>(session: DriverOptions['session'], work: () => R | Promise<R>): Promise<R> {
    try {
      return await work();
    } catch (error) {
      if (error instanceof LockError) return this.refuse(error, session);
      throw error;
    }
  }

  /**
   * Throws `refusal` once the server has aborted the session's transaction, which it does for any write that
   * fails. After an abort through the driver, the caller's further writes would run outside any transaction.
   * If the server may not have had the write, this throws the driver's error instead.
   */
  async refuse(refusal: LockError, session: DriverOptions['session']): Promise<never> {
    if (session?.inTransaction()) {
      const contradiction = { $set: { [STAMPS]: 0 }, $unset: { [STAMPS]: 0 } };
      await this.#collection.updateOne({ _id: null }, contradiction, { session }).catch((error) => {
        if (![CONFLICTING_OPERATORS, NO_SUCH_TRANSACTION].includes(error?.code)) throw error;
      });
    }
    throw refusal;
  }

  #stamped(update: object, { session }: DriverOptions): object {
    checkUpdate(this.#lease, update);
    // MongoDB skips a write that changes nothing, and a skipped write conflicts with no other. A transaction
    // could then commit after a successor had stamped the document, so it always changes something.
    const nonce = session?.inTransaction() && { [NONCE]: BigInt(randomInt(NONCES)) };
    return withStamp(update, { ...this.stamp, ...nonce });
  }

  /** Runs `write` on the document unless it has a later stamp. */
  #apply<R>(
    filter: object,
    options: DriverOptions,
    write: (filter: object, options: DriverOptions) => Promise<R>,
  ): Promise<R | null> {
    const { session, collation, maxTimeMS } = options;
    const inherited = Object.fromEntries(
      Object.entries({ collation, maxTimeMS }).filter(([, value]) => value),
    );

    return this.abortingIfRefused(session, async () => {
      if (!this.#lease.isHeld) throw lost(this.#lease);
      const identities = await this.#identify(filter as Fields, options);
      // In a transaction, only the commit may have a write concern.
      const durable = session?.inTransaction() ? {} : { writeConcern: await durableOn(this.#collection) };
      const attempt = (upsert: boolean) =>
        write(this.unlessOvertaken(filter), { ...options, ...durable, upsert });

      // Not an upsert yet: to that, a document with a later stamp looks like none at all.
      const found = await attempt(false);
      if (found) return found;
      // The caller will act on the miss, so an earlier holder must not make the filter match afterwards. One may
      // have done so just before the stamp, hence the second attempt.
      for (const { document } of identities.filter(({ hasState }) => hasState)) {
        const stamping = [this.unlessOvertaken(document), this.#stamped({ $set: {} }, options)] as const;
        const { matchedCount } = await this.#collection.updateOne(...stamping, {
          ...inherited,
          ...durable,
          ...(session && { session }),
        });
        const foundNow = matchedCount > 0 && (await attempt(false));
        if (foundNow) return foundNow;
      }
      await this.#throwIfOvertaken(identities, inherited);
      if (!options.upsert) return null;
      return attempt(true).catch(async (error) => {
        if (error?.code === DUPLICATE_KEY) await this.#throwIfOvertaken(identities, inherited);
        throw error;
      });
    });
  }

  /** Without an identity, a filter could pass over the document that has the later stamp and take another. */
  async #identify(filter: Fields, { collation, session }: DriverOptions): Promise<Identity[]> {
    const selector = new Selector(filter, collation);
    const suffice = (indexes: Index[]) => selector.identities(indexes).length > 0;
    const lookUp = () =>
      indexesOf(this.#collection, suffice).catch((error) => {
        if (error?.code !== UNAUTHORIZED) throw error;
        throw misuse(
          this.#lease,
          'a filter without _id needs the listIndexes privilege, to find its unique index',
        );
      });

    let indexes = selector.needsIndexes ? await lookUp() : [];
    // A transaction must not wait for an index, whose build may be waiting for the transaction.
    if (selector.needsIndexes && !suffice(indexes) && this.#indexesBuilt && !session?.inTransaction()) {
      await Promise.allSettled([this.#indexesBuilt()]);
      indexes = await lookUp();
    }
    const identities = selector.identities(indexes);
    if (identities.length === 0) throw misuse(this.#lease, selector.advice(indexes));
    return identities;
  }

  /** This reads outside any transaction, whose snapshot may be older than a successor's document. */
  async #throwIfOvertaken(identities: Identity[], options: object): Promise<void> {
    const later = { $or: identities.map(({ key }) => key), [this.path]: { $gt: this.#token } };
    const latest = { readPreference: 'primary', readConcern: { level: 'local' } };
    if (await this.#collection.countDocuments(later, { ...options, ...latest, limit: 1 }))
      throw overtaken(this.#lease);
  }
}

/**
 * Tokens of different locks say nothing about each other, so each lock has a stamp of its own. The prefix keeps
 * a name such as `constructor` from being dropped as unsafe, and the lock `nonce` apart from the nonce.
 */
function stampPath(name: string): string {
  return `${STAMPS}.@${name.replaceAll('%', '%25').replaceAll('.', '%2E').replaceAll('\0', '%00')}`;
}
