// Documents between the addon's JSON and the driver's objects. crates/mongo-locked-node/src/document.rs has the format.

import { isDate } from 'node:util/types';
import type { Document } from './types.js';

/** Deeper than anything of ours. A stranger's document may go on beyond what the addon can parse. */
const MAX_DEPTH = 20;

const UNKNOWN = ['unknown', null];

/** The driver takes only its own version's class, and every timestamp that we send came in one of its replies. */
type Timestamp = new (parts: { t: number; i: number }) => object;

export class Documents {
  #Timestamp: Timestamp | undefined;

  /** Changes `document` in place. */
  toDriver(document: Document): Document {
    for (const key in document) document[key] = this.#revive(document[key]);
    return document;
  }

  fromDriver(value: unknown, depth = 0): unknown {
    if (typeof value === 'string') return value.toWellFormed();
    if (typeof value === 'number') return Number.isFinite(value) ? value : UNKNOWN;
    if (typeof value !== 'object' || value === null) return value;
    if (depth > MAX_DEPTH) return UNKNOWN;
    if (Array.isArray(value)) return ['array', value.map((item) => this.fromDriver(item, depth + 1))];
    if (isDate(value)) return ['date', value.getTime()];
    const kind = Object.getPrototypeOf(value)._bsontype;
    if (kind === 'Long') return ['long', value.toString()];
    if (kind === 'Timestamp') {
      this.#Timestamp = value.constructor as Timestamp;
      return ['timestamp', [Object(value).high >>> 0, Object(value).low >>> 0]];
    }
    if (kind) return UNKNOWN;
    return Object.fromEntries(
      Object.entries(value).map(([key, field]) => [key, this.fromDriver(field, depth + 1)]),
    );
  }

  #revive(value: unknown): unknown {
    if (typeof value !== 'object' || value === null) return value;
    if (!Array.isArray(value)) return this.toDriver(value as Document);
    const [tag, content] = value;
    if (tag === 'array') return content.map((item: unknown) => this.#revive(item));
    if (tag === 'long') return BigInt(content);
    if (tag === 'date') return new Date(content);
    return this.#Timestamp && new this.#Timestamp({ t: content[0], i: content[1] });
  }
}
