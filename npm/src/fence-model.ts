// Fencing through a Mongoose model.
//
// Mongoose runs an ordinary `findOne` or `updateOne`, with its hooks, casting and validators, and the guard takes
// the place of the driver at the end. So the stamp is added after all that could drop it.

import { type Collection, type Fields, isObject, misuse, STAMPS, type Updated } from './fence-basics.js';
import { Guard, type Options } from './fence-guard.js';
import type { Lease } from './types.js';

export interface Model {
  schema: { path(name: string): { instance: string } | undefined };
  collection: Collection;
  findOne(filter: object): Query;
  findOneAndUpdate(filter: object, update: object, options: object): Query;
  updateOne(filter: object, update: object, options: object): Query;
}

interface Query {
  op: string;
  mongooseCollection: Collection;
  collection(collection: Collection): unknown;
  getFilter(): Fields;
  exec(): Promise<unknown>;
}

/** A read must not move a document's `updatedAt`. */
const CREATING = { upsert: true, lean: true, includeResultMetadata: false, timestamps: { updatedAt: false } };

export function fencedModel(lease: Lease, model: Model): Pick<Guard, 'findOne' | 'updateOne'> {
  if (model.schema.path(STAMPS)?.instance !== 'Mixed') {
    throw misuse(lease, `the model's schema must declare \`${STAMPS}: Object\`, best with \`select: false\``);
  }

  /** What a hook has added to the caller's filter, such as a tenant, hides a document from the stamp too. */
  const guardFor = (asked: object, sent: object) => {
    const added = Object.entries(sent).filter(([field]) => !Object.hasOwn(asked, field));
    return new Guard(lease, model.collection, Object.fromEntries(added));
  };

  /** Runs `query` with `send` in place of the driver's method. */
  async function run(query: Query, send: (...args: never[]) => Promise<unknown>): Promise<unknown> {
    let wasSent = false;
    const value = (...args: never[]) => {
      wasSent = true;
      return send(...args);
    };
    query.mongooseCollection = Object.create(query.mongooseCollection, { [query.op]: { value } });
    // Mongoose 7 looks for it here.
    query.collection(query.mongooseCollection);
    const result = await query.exec();
    if (wasSent || isEmptyUpdate(result)) return result;
    throw misuse(
      lease,
      'a hook or a plugin of the model answered in place of MongoDB, so nothing was stamped',
    );
  }

  /** Creates the document with the schema's defaults, and gives it as the driver does. */
  async function create(guard: Guard, filter: object, options: Options): Promise<unknown> {
    let created: unknown;
    await run(model.findOneAndUpdate(filter, {}, CREATING), async (filter: object, update: object) => {
      created = await guard.findOneAndUpdate(filter, update, { ...options, upsert: true });
      return isObject(created) ? { ...created } : created;
    });
    return created;
  }

  return {
    findOne: (asked, { upsert }) =>
      run(model.findOne(asked), async (filter: object, options: Options) => {
        const guard = guardFor(asked, filter);
        const found = await guard.findOneAndUpdate(filter, { $set: {} }, { ...options, upsert: false });
        const document = found ?? (upsert ? await create(guard, filter, options) : null);
        // Not by projection, since a hook may have chosen one that cannot also exclude.
        if (isObject(document)) delete document[STAMPS];
        return document;
      }),

    async updateOne(asked, update, options) {
      let updated: Updated | undefined;
      const send = async (filter: object, update: object, options: Options) => {
        updated = await guardFor(asked, filter).updateOne(filter, update, options);
        return updated;
      };
      const query = model.updateOne(asked, update, {
        ...options,
        ...(Array.isArray(update) && { updatePipeline: true }),
      });
      await run(query, send);
      return updated ?? (await send(query.getFilter(), { $set: {} }, { upsert: options.upsert }));
    },
  };
}

/** How Mongoose answers when strict mode has left nothing of an update to send. */
function isEmptyUpdate(result: unknown): boolean {
  return isObject(result) && result.acknowledged === false;
}
