// The Mongoose document from a fenced read, whose own writes go through the fence too.

import type { Lease } from '../common/types.js';
import { type Collection, type Fields, misuse, type Session } from './basics.js';
import {
  type DriverMethods,
  divert,
  type Model,
  type Query,
  sessionOf,
  standIn,
  withoutDefaultStamps,
} from './mongoose.js';
import type { DriverOptions, Stamper } from './stamper.js';

const QUERIES = ['updateOne', 'replaceOne', 'deleteOne'] as const;
/** Mongoose does not export the symbol under which `save` finds its collection. This is its description. */
const SAVES_TO = 'mongoose#Model#collection';

interface Document extends Record<(typeof QUERIES)[number], (...args: unknown[]) => Query> {
  _id: unknown;
  collection: Collection;
  $where?: Fields;
  isModified(): boolean;
  save(options?: DriverOptions): Promise<unknown>;
  $clone(): Document;
  $session(): Session | null | undefined;
}

/** A hook may have made the result a plain object, which cannot write. */
export function isDocument(result: unknown): result is Document {
  return typeof Object(result).$session === 'function';
}

/** Changes only this one document, and none of its model's others. */
export function fenceDocument(lease: Lease, document: Document, stamper: Stamper): Document {
  const sessionFor = ({ session }: DriverOptions) =>
    sessionOf(
      document.constructor as unknown as Model,
      session === undefined ? (document.$session() ?? undefined) : session,
    );
  const refuse = (message: string, options: DriverOptions) =>
    stamper.refuse(misuse(lease, message), sessionFor(options));
  const driver: DriverMethods = {
    updateOne: (filter: Fields, update: Fields, options: DriverOptions) =>
      stamper.updateOne(filter, withoutDefaultStamps(update), options),
    deleteOne: (filter: Fields, options: DriverOptions) => stamper.deleteOne(filter, options),
    replaceOne: (_filter: Fields, _replacement: Fields, options: DriverOptions) =>
      refuse('replaceOne() would drop the stamps; use overwrite() and save()', options),
    insertOne: (_fields: Fields, options: DriverOptions) =>
      refuse('a fenced document cannot be saved as a new one; use the fence with { upsert: true }', options),
  };
  const override = (key: PropertyKey, value: unknown) =>
    Object.defineProperty(document, key, { value, configurable: true, writable: true });

  const savesTo = symbolsOf(document).find(({ description }) => description === SAVES_TO);
  if (!savesTo) throw misuse(lease, "this version of Mongoose cannot be fenced; pass the model's collection");
  override(savesTo, standIn(document.collection, driver));
  for (const name of QUERIES) {
    const query = document[name].bind(document);
    override(name, (...args: unknown[]) => divert(query(...args), driver));
  }
  const save = document.save.bind(document);
  for (const name of ['save', '$save']) {
    override(name, async (options?: DriverOptions) => {
      // Mongoose only reads a document that has no changes, and a read would fence no transaction.
      if (!document.isModified())
        await stamper.updateOne({ _id: document._id }, { $set: {} }, { session: sessionFor(options ?? {}) });
      return await save(options);
    });
  }
  const clone = document.$clone.bind(document);
  override('$clone', () => fenceDocument(lease, clone(), stamper));
  // The model's `bulkSave` passes by all of those, but adds these conditions to its filter.
  override('$where', stamper.unlessOvertaken(document.$where ?? {}));
  return document;
}

function symbolsOf(object: object | null): symbol[] {
  return object ? [...Object.getOwnPropertySymbols(object), ...symbolsOf(Object.getPrototypeOf(object))] : [];
}
