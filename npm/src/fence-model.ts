// Fencing through a Mongoose model.
//
// Mongoose runs an ordinary query, with its hooks, casting and validators, and the guard takes the place of the
// driver at the end. So the stamp is added after all that could drop it.

import { isDeepStrictEqual } from 'node:util';
import { type Collection, type Fields, isObject, misuse, STAMPS, type Updated } from './fence-basics.js';
import { Guard, type Options } from './fence-guard.js';
import { pins } from './fence-identity.js';
import type { Lease } from './types.js';

export interface Model {
  schema: { path(name: string): { instance: string } | undefined };
  collection: Collection;
  findOne(filter: object): Query;
  findOneAndUpdate(filter: object, update: object, options: object): Query;
  updateOne(filter: object, update: object, options: object): Query;
}

interface Query {
  mongooseCollection: Collection;
  collection(collection: Collection): unknown;
  getFilter(): Fields;
  getOptions(): Options;
  select(fields: Fields): unknown;
  exec(): Promise<unknown>;
}

/** What stands in for the driver's methods, by their names. */
type Driver = Record<string, (...args: never[]) => Promise<unknown>>;

export function fencedModel(lease: Lease, model: Model): Pick<Guard, 'findOne' | 'updateOne'> {
  if (model.schema.path(STAMPS)?.instance !== 'Mixed') {
    throw misuse(lease, `the model's schema must declare \`${STAMPS}: Object\`, best with \`select: false\``);
  }
  const guard = new Guard(lease, model.collection);
  const unstamped = () =>
    misuse(lease, 'a hook or a plugin of the model answered in place of MongoDB, so nothing was stamped');

  /**
   * What the model would send to stamp a document as it reads it, with the defaults for a new one. The query
   * is left there, since the document goes to the `post` hooks of `findOne`.
   */
  function stamping(filter: object, upsert: boolean): Promise<[filter: Fields, update: Fields]> {
    // A read must not move a document's `updatedAt`.
    const options = { upsert, timestamps: { createdAt: true, updatedAt: false } };
    return new Promise((resolve, reject) => {
      const stop = (filter: Fields, update: Fields) => new Promise(() => resolve([filter, update]));
      // Mongoose turns an update of which it has left nothing into a plain read.
      const driver = { findOneAndUpdate: stop, findOne: (filter: Fields) => stop(filter, { $set: {} }) };
      const query = model.findOneAndUpdate(filter, guard.stamped({ $set: {} }), options);
      run(query, driver).then(() => reject(unstamped()), reject);
    });
  }

  return {
    async findOne(asked, { upsert = false }) {
      const query = model.findOne(asked);
      let wasSent = false;
      const findOne = async (filter: Fields, options: Options & { projection?: Fields }) => {
        wasSent = true;
        // Mongoose must know that the stamps are left out, or it would save their default over them.
        if (!isInclusive(options.projection)) {
          query.select({ [STAMPS]: 0 });
          options.projection = { ...options.projection, [STAMPS]: 0 };
        }
        const [filterToStamp, update] = await stamping(asked, upsert);
        return guard.findOneAndUpdate(both(filter, filterToStamp), keepingTo(filter, update), {
          ...options,
          upsert,
        });
      };
      const found = await run(query, { findOne });
      if (!wasSent) throw unstamped();
      return found;
    },

    async updateOne(asked, update, options) {
      const pipeline = Array.isArray(update) && { updatePipeline: true };
      const query = model.updateOne(asked, guard.stamped(update), { ...options, ...pipeline });
      let updating: Promise<Updated> | undefined;
      const updateOne = (filter: object, update: object, options: Options) => {
        updating = guard.updateOne(filter, update, options);
        return updating;
      };
      const result = await run(query, { updateOne });
      if (updating) return updating;
      // This is how Mongoose answers when it has left nothing of the update, not even the stamp.
      if (!isObject(result) || result.acknowledged !== false) throw unstamped();
      return guard.updateOne(query.getFilter(), { $set: {} }, query.getOptions());
    },
  };
}

function run(query: Query, driver: Driver): Promise<unknown> {
  query.mongooseCollection = Object.assign(Object.create(query.mongooseCollection), driver);
  // Mongoose 7 looks for it here.
  query.collection(query.mongooseCollection);
  return query.exec();
}

/** A projection that names what it wants cannot also name what it leaves out. */
function isInclusive(projection: Fields = {}): boolean {
  const chosen = Object.entries(projection).filter(([, value]) => typeof value !== 'object');
  return chosen.some(([field, value]) => value && (field !== '_id' || chosen.length === 1));
}

/** A filter with the conditions of both, and none twice: an upsert refuses that. */
function both(filter: Fields, other: Fields): Fields {
  const differs = ([field, condition]: [string, unknown]) =>
    field in filter && !isDeepStrictEqual(filter[field], condition);
  const clashing = Object.entries(other).filter(differs);
  if (clashing.length === 0) return { ...other, ...filter };
  return { ...other, ...filter, $and: [...((filter.$and ?? []) as Fields[]), Object.fromEntries(clashing)] };
}

/** A new document takes a field from the filter, such as a hook's tenant, rather than from the schema's default. */
function keepingTo(filter: Fields, update: Fields): Fields {
  if (!isObject(update.$setOnInsert)) return update;
  const defaults = Object.entries(update.$setOnInsert).filter(([field]) => !pins(filter, field));
  return { ...update, $setOnInsert: Object.fromEntries(defaults) };
}
