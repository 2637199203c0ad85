// Reads and writes that stamp a document, and pass over one with a later stamp.

import {
  type Collection,
  checkUpdate,
  type Fields,
  isDuplicate,
  isObject,
  overtaken,
  STAMPS,
  type Updated,
} from './fence-basics.js';
import { durableOn } from './fence-durability.js';
import { identitiesIn } from './fence-identity.js';
import { Lease as OurLease } from './lease.js';
import type { Lease } from './types.js';

/** The driver's options. Those named here also apply to the commands that follow a miss. */
export interface Options {
  upsert?: boolean | undefined;
  session?: { inTransaction(): boolean } | null | undefined;
  collation?: unknown;
  maxTimeMS?: unknown;
}

const NOT_UPDATED = {
  acknowledged: true,
  matchedCount: 0,
  modifiedCount: 0,
  upsertedCount: 0,
  upsertedId: null,
};

export class Guard {
  readonly #lease: Lease;
  readonly #collection: Collection;
  readonly #path: string;
  readonly #token: bigint;

  constructor(lease: Lease, collection: Collection) {
    this.#lease = lease;
    this.#collection = collection;
    this.#path = stampPath(OurLease.storedName(lease));
    this.#token = BigInt(lease.token);
  }

  findOne(filter: object, options: Options): Promise<unknown> {
    return this.findOneAndUpdate(filter, { $set: {} }, { projection: { [STAMPS]: 0 }, ...options });
  }

  findOneAndUpdate(
    filter: object,
    update: object,
    options: Options & { projection?: Fields },
  ): Promise<unknown> {
    const stamped = this.stamped(update);
    const after = { returnDocument: 'after', includeResultMetadata: false };
    return this.#guard(filter, options, (filter, options) =>
      this.#collection.findOneAndUpdate(filter, stamped, { ...options, ...after }),
    );
  }

  async updateOne(filter: object, update: object, options: Options): Promise<Updated> {
    const stamped = this.stamped(update);
    const updated = await this.#guard(filter, options, async (filter, options) => {
      const result = await this.#collection.updateOne(filter, stamped, options);
      return result.matchedCount + result.upsertedCount > 0 ? result : null;
    });
    return updated ?? { ...NOT_UPDATED };
  }

  /** `update`, with this lease's stamp in it. */
  stamped(update: object): object {
    checkUpdate(this.#lease, update);
    const stamp = { [this.#path]: this.#token };
    if (Array.isArray(update)) return [...update, { $set: stamp }];
    const stamped: Fields = { ...update, $set: { ...(update.$set as object), ...stamp } };
    if (isObject(update.$setOnInsert)) {
      // Mongoose puts a default or an immutable stamp here, where it would conflict with the stamp itself.
      const { [STAMPS]: _default, [this.#path]: _immutable, ...others } = update.$setOnInsert;
      stamped.$setOnInsert = others;
    }
    return stamped;
  }

  /** Runs `write` on the document unless it has a later stamp. */
  async #guard<R>(
    filter: object,
    options: Options,
    write: (filter: object, options: object) => Promise<R>,
  ): Promise<R | null> {
    const { session, collation, maxTimeMS } = options;
    const inherited = Object.fromEntries(
      Object.entries({ session, collation, maxTimeMS }).filter(([, value]) => value),
    );
    // In a transaction, only the commit may have a write concern.
    const durable = session?.inTransaction() ? {} : { writeConcern: await durableOn(this.#collection) };
    const attempt = (upsert: boolean) =>
      write(this.#unlessOvertaken(filter), { ...options, ...durable, upsert });

    // Not an upsert yet: to that, a document with a later stamp looks like none at all.
    const found = await attempt(false);
    if (found) return found;
    // The caller will act on the miss, so an earlier holder must not make the filter match afterwards. One may
    // have done so just before the stamp, hence the second attempt.
    const identities = await identitiesIn(filter as Fields, this.#collection);
    for (const identity of identities) {
      const stamping = [this.#unlessOvertaken(identity), this.stamped({ $set: {} })] as const;
      const { matchedCount } = await this.#collection.updateOne(...stamping, { ...inherited, ...durable });
      const foundNow = matchedCount > 0 && (await attempt(false));
      if (foundNow) return foundNow;
    }
    const document = identities.length > 0 ? { $or: identities } : filter;
    await this.#refuseIfOvertaken(document, inherited);
    if (!options.upsert) return null;
    return attempt(true).catch(async (error) => {
      if (isDuplicate(error)) await this.#refuseIfOvertaken(document, inherited);
      throw error;
    });
  }

  async #refuseIfOvertaken(filter: object, options: object): Promise<void> {
    const later = { ...filter, [this.#path]: { $gt: this.#token } };
    const count = this.#collection.countDocuments(later, { ...options, limit: 1, readPreference: 'primary' });
    if (await count) throw overtaken(this.#lease);
  }

  #unlessOvertaken(filter: object): object {
    return { ...filter, [this.#path]: { $not: { $gt: this.#token } } };
  }
}

/**
 * Tokens of different locks say nothing about each other, so each lock has a stamp of its own. The prefix keeps
 * a name such as `constructor` from being dropped as unsafe.
 */
function stampPath(name: string): string {
  return `${STAMPS}.@${name.replaceAll('%', '%25').replaceAll('.', '%2E').replaceAll('\0', '%00')}`;
}
