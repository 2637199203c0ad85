// Fencing through a Mongoose model.
//
// Mongoose runs an ordinary query, with its hooks, casting and validators, and the stamper takes the place of the
// driver at the end. So the stamp is added after all that could drop it.

import { isDeepStrictEqual } from 'node:util';
import type { Lease } from '../common/types.js';
import { type Fields, isObject, misuse, STAMPS, type Updated } from './basics.js';
import { fenceDocument, isDocument } from './document.js';
import { pins } from './filter.js';
import { divert, type Model, sessionOf, without, withoutDefaultStamps } from './mongoose.js';
import type { DriverOptions, Stamper } from './stamper.js';

export function fencedModel(
  lease: Lease,
  model: Model,
  stamper: Stamper,
): Pick<Stamper, 'findOne' | 'updateOne'> {
  if (model.schema.path(STAMPS)?.instance !== 'Mixed') {
    throw misuse(lease, `the model's schema must declare \`${STAMPS}: Object\`, best with \`select: false\``);
  }
  const unstamped = (session: DriverOptions['session']) =>
    stamper.refuse(
      misuse(lease, 'a hook or a plugin of the model answered in place of MongoDB, so nothing was stamped'),
      sessionOf(model, session),
    );
  /** Mongoose skips an empty update, so it is given one with the stamp in it. */
  const neverEmpty = (update: Fields) => ({
    ...update,
    $set: { ...(update.$set as Fields), ...stamper.stamp },
  });
  /** Takes that stamp out again. Mongoose has moved it to `$setOnInsert` if the stamps are immutable. */
  const withoutStamp = <T extends object>(update: T) =>
    without(without(withoutDefaultStamps(update), '$set', stamper.path), '$setOnInsert', stamper.path);

  /**
   * What the model would send to stamp a document as it reads it, with the defaults for a new one. The query
   * is left there, since the document goes to the `post` hooks of `findOne`.
   */
  function stamping(filter: object, asked: DriverOptions): Promise<[filter: Fields, update: Fields]> {
    // A read must not move a document's `updatedAt`.
    const options = { ...asked, timestamps: { createdAt: true, updatedAt: false } };
    return new Promise((resolve, reject) => {
      const stop = (filter: Fields, update: Fields) =>
        new Promise(() => resolve([filter, withoutStamp(update)]));
      // Mongoose turns an update of which it has left nothing into a plain read.
      const driver = { findOneAndUpdate: stop, findOne: (filter: Fields) => stop(filter, { $set: {} }) };
      const query = divert(model.findOneAndUpdate(filter, neverEmpty({}), options), driver);
      query
        .exec()
        .then(() => unstamped(asked.session))
        .catch(reject);
    });
  }

  return {
    async findOne(asked, { upsert = false, ...inSession }) {
      const query = model.findOne(asked, null, inSession);
      let wasSent = false;
      const findOne = async (filter: Fields, options: DriverOptions & { projection?: Fields }) => {
        wasSent = true;
        // Mongoose must know that the stamps are left out, or it would save their default over them.
        if (!isInclusive(options.projection)) {
          query.select({ [STAMPS]: 0 });
          options.projection = { ...options.projection, [STAMPS]: 0 };
        }
        const [filterToStamp, update] = await stamping(asked, { ...inSession, upsert });
        return stamper.findOneAndUpdate(both(filter, filterToStamp), keepingTo(filter, update), {
          ...options,
          upsert,
        });
      };
      // A transform comes before the `post` hooks, which may save the document.
      query.transform((found) => (isDocument(found) ? fenceDocument(lease, found, stamper) : found));
      const found = await divert(query, { findOne }).exec();
      return wasSent ? found : unstamped(inSession.session);
    },

    async updateOne(asked, update, options) {
      const query = Array.isArray(update)
        ? model.updateOne(asked, update, { ...options, updatePipeline: true })
        : model.updateOne(asked, neverEmpty(update as Fields), options);
      let updating: Promise<Updated> | undefined;
      const updateOne = (filter: object, update: object, options: DriverOptions) => {
        updating = stamper.updateOne(filter, withoutStamp(update), options);
        return updating;
      };
      const result = await divert(query, { updateOne }).exec();
      if (updating) return updating;
      // This is how Mongoose answers when it has left nothing of the update, not even the stamp.
      if (!isObject(result) || result.acknowledged !== false) return unstamped(options.session);
      const session = sessionOf(model, query.getOptions().session);
      return stamper.updateOne(query.getFilter(), { $set: {} }, { ...query.getOptions(), session });
    },
  };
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
