// How a body has ended, as the addon is told.

import { inspect } from 'node:util';
import type { Ending } from './protocol.js';

/** More than the core keeps of a message, in any script. */
const MAX_MESSAGE_LENGTH = 1024;

export function failedWith(error: unknown): Ending {
  return { failed: messageOf(error) };
}

export function computed(value: unknown): Ending {
  try {
    const json: string | undefined = JSON.stringify(value, refuseWhatJsonLoses);
    return {
      computed:
        json === undefined ? { Err: `${typeof value} is not JSON; return null for nothing` } : { Ok: json },
    };
  } catch (error) {
    return { computed: { Err: messageOf(error) } };
  }
}

/** Anything can be thrown, even an object that throws when it is read. */
export function messageOf(error: unknown): string {
  try {
    const { message } = Object(error);
    const text = [message, error].find((part) => typeof part === 'string' && part) ?? inspect(error);
    return text.slice(0, MAX_MESSAGE_LENGTH).toWellFormed();
  } catch {
    return 'an error that could not be read';
  }
}

/** The other callers would get `{}` or `null` in its place. */
function refuseWhatJsonLoses(_: string, value: unknown): unknown {
  // By its tag, which a Map, a Response or a Promise has in any realm, and an instance of an ordinary class has not.
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (value && typeof value === 'object' && kind !== 'Object' && kind !== 'Array')
    throw new TypeError(`this ${kind} is not JSON`);
  if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError(`${value} is not JSON`);
  return value;
}
