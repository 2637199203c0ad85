// What fenced models and fenced documents share: Mongoose's types, and the way into its queries.

import { type Collection, type Fields, isObject, type Session, STAMPS } from './basics.js';
import type { DriverOptions } from './stamper.js';

export interface Model {
  schema: { path(name: string): { instance: string } | undefined };
  collection: Collection;
  db: { base: { transactionAsyncLocalStorage?: { getStore(): { session?: Session } | undefined } } };
  init(): Promise<unknown>;
  findOne(filter: object, projection: null, options: object): Query;
  findOneAndUpdate(filter: object, update: object, options: object): Query;
  updateOne(filter: object, update: object, options: object): Query;
}

export interface Query {
  mongooseCollection: Collection;
  collection(collection: Collection): unknown;
  getFilter(): Fields;
  getOptions(): DriverOptions;
  select(fields: Fields): unknown;
  transform(change: (result: unknown) => unknown): unknown;
  exec(): Promise<unknown>;
}

/** What stands in for the driver's methods, by their names. */
export type DriverMethods = Record<string, (...args: never[]) => Promise<unknown>>;

export function standIn(collection: Collection, driver: DriverMethods): Collection {
  return Object.assign(Object.create(collection), driver);
}

/** Has `query` end in `driver`, after all its hooks, casting and validators. */
export function divert(query: Query, driver: DriverMethods): Query {
  query.mongooseCollection = standIn(query.mongooseCollection, driver);
  // Older versions of Mongoose look for it here.
  query.collection(query.mongooseCollection);
  return query;
}

/** The session that a query of `model` will use. `null` keeps it out of the transaction in Mongoose's context. */
export function sessionOf(model: Model, given: DriverOptions['session']): DriverOptions['session'] {
  return given === undefined ? model.db.base.transactionAsyncLocalStorage?.getStore()?.session : given;
}

/** Mongoose adds the schema's default for the stamps to an upsert, where it would conflict with the stamp itself. */
export function withoutDefaultStamps<T extends object>(update: T): T {
  return without(update, '$setOnInsert', STAMPS);
}

/** `update` with one path taken out of one of its operators. */
export function without<T extends object>(update: T, operator: string, path: string): T {
  if (!isObject(update) || !isObject(update[operator])) return update;
  const { [path]: _dropped, ...others } = update[operator] as Fields;
  return { ...update, [operator]: others };
}
