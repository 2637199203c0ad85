// A body's result as the JSON that is shared.

import { isDate } from 'node:util/types';
import { limits } from '../bridge/calls.js';
import { errorAbout } from '../common/error.js';
import { messageOf } from '../common/thrown.js';

/** Throws `INVALID_ARGUMENT`, with the result as its `value`, if that is no JSON or is plainly too large. */
export function toJson(value: unknown, lock: string): string {
  try {
    refuseLargeBytes(value);
    const json: string | undefined = JSON.stringify(value, newReplacer());
    if (json === undefined) throw new TypeError(`${typeof value} is not JSON; return null for nothing`);
    return json;
  } catch (cause) {
    throw errorAbout(lock, 'INVALID_ARGUMENT', `the result cannot be shared: ${messageOf(cause)}`, { value });
  }
}

/** It changes nothing, and adds up the least that the JSON so far can take. */
function newReplacer(): (this: unknown, key: string, value: unknown) => unknown {
  let size = 0;
  return function (key, value) {
    if (value === undefined || typeof value === 'function' || typeof value === 'symbol') return value;
    size += (Array.isArray(this) ? 0 : key.length) + leastSizeOf(value);
    refuseAboveLimit(size);
    refuseWhatJsonLoses(value);
    if (value === null && isDate(Object(this)[key])) throw new TypeError('an invalid Date is not JSON');
    if (typeof value === 'object' && value) for (const child of Object.values(value)) refuseLargeBytes(child);
    return value;
  };
}

/** Without what it contains, which the replacer sees later. */
function leastSizeOf(value: unknown): number {
  if (Array.isArray(value)) return value.length;
  return typeof value === 'object' ? 2 : String(value).length;
}

/** A replacer sees a Buffer only after its `toJSON` has made an array of all its bytes, so its parent has to look ahead. */
function refuseLargeBytes(value: unknown): void {
  if (ArrayBuffer.isView(value)) refuseAboveLimit(value.byteLength);
}

function refuseAboveLimit(size: number): void {
  const { valueBytes } = limits();
  if (size > valueBytes) throw new RangeError(`its JSON must be at most ${valueBytes} bytes long`);
}

/** The callers would get `{}` or `null` in its place. */
function refuseWhatJsonLoses(value: unknown): void {
  if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError(`${value} is not JSON`);
  if (typeof value !== 'object' || !value) return;
  // By its tag, which a Map, a Response or a Promise has in any realm, and an instance of an ordinary class has not.
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (kind !== 'Object' && kind !== 'Array') throw new TypeError(`this ${kind} is not JSON`);
}
