// Checks the types of arguments, and coerces nothing. Their ranges are the core's to check.

import { isDate, isProxy } from 'node:util/types';
import { LockError } from './error.js';
import type { Duration } from './types.js';

type Reader<T> = (value: unknown, argument: string) => T;

const MAX_U32 = 2 ** 32 - 1;
const ISO_DATE = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)$/;

export const text: Reader<string> = (value, argument) => {
  if (typeof value !== 'string') throw expected(argument, 'a string', value);
  if (!value.isWellFormed()) throw invalid(`${argument} must be well-formed Unicode, with no lone surrogate`);
  return value;
};

const flag: Reader<boolean> = (value, argument) => {
  if (typeof value !== 'boolean') throw expected(argument, 'true or false', value);
  return value;
};

function integer(max: number, description: string): Reader<number> {
  return (value, argument) => {
    if (typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= max) return value;
    throw expected(argument, description, value);
  };
}

const duration: Reader<Duration> = (value, argument) => {
  if (typeof value === 'string') return text(value, argument);
  if (typeof value === 'number' && Number.isFinite(value) && value >= 0) return value;
  throw expected(argument, "a duration: milliseconds, or text such as '30s'", value);
};

const ttl: Reader<Duration> = (value, argument) => {
  if (typeof value === 'number' && value > 0 && value < 1000) {
    throw invalid(
      `${argument} is in milliseconds, so ${value} looks like a slip: write '${value}s' or '${value}ms'`,
    );
  }
  return duration(value, argument);
};

const wait: Reader<Duration> = (value, argument) =>
  value === Infinity ? 'forever' : duration(value, argument);

// By shape, because a test environment or another realm has an AbortSignal class of its own.
const signal = guarded((value, argument) => {
  const { aborted, addEventListener, removeEventListener } = Object(value);
  const listens = typeof addEventListener === 'function' && typeof removeEventListener === 'function';
  if (typeof aborted !== 'boolean' || !listens) throw expected(argument, 'an AbortSignal', value);
  return value as AbortSignal;
});

const pid = integer(MAX_U32, `a string, or an integer from 0 to ${MAX_U32}`);
const limit = integer(MAX_U32, 'an integer from 1 to 200');
export const token = integer(Number.MAX_SAFE_INTEGER, "a lease's token");

export const processId: Reader<string | number> = (value, argument) =>
  typeof value === 'string' ? text(value, argument) : pid(value, argument);

export const names = guarded((value, argument) => {
  if (!Array.isArray(value)) throw expected(argument, 'a string or an array of strings', value);
  return Array.from(value, (name) => text(name, 'each name'));
});

export function body(value: unknown): (leases: unknown) => unknown {
  if (typeof value !== 'function') throw expected('body', 'a function', value);
  return value as (leases: unknown) => unknown;
}

/** The milliseconds from now until a date. */
export const timeUntil: Reader<number> = (value, argument) => {
  const time = isDate(value) ? Date.prototype.getTime.call(value) : parseDate(value);
  if (Number.isNaN(time)) {
    throw expected(
      argument,
      "a valid Date, or ISO 8601 text with a zone such as '2030-01-31T12:00:00Z'",
      value,
    );
  }
  const remaining = time - Date.now();
  if (remaining <= 0) throw invalid(`${argument} must be in the future, not ${new Date(time).toISOString()}`);
  return remaining;
};

function parseDate(value: unknown): number {
  const day = typeof value === 'string' && ISO_DATE.exec(value)?.[1];
  // Date.parse takes 30 February for a day in March.
  return day && new Date(day).toJSON()?.startsWith(day) ? Date.parse(value as string) : NaN;
}

const common = { ttl, wait, signal, maxHold: duration, holder: text };
const kinds = { shared: flag, limit, reentrant: flag };

export const lockOptions = options({ ...common, ...kinds });
export const onceOptions = options({ every: duration, remember: duration, ...common });
export const listOptions = options({ prefix: text });
export const fenceOptions = options({ upsert: flag });
export const revokeOptions = options({ token, now: flag, note: text });
export const connectOptions = options({
  database: text,
  collection: text,
  holder: text,
  timeout: duration,
  createIndexes: flag,
});

function options<T extends object>(readers: { [Key in keyof T]: Reader<T[Key]> }): Reader<Partial<T>> {
  const known = Object.keys(readers) as (keyof T & string)[];
  return guarded((value, argument) => {
    const read: Partial<T> = {};
    if (value === undefined) return read;
    if (Object.prototype.toString.call(value) !== '[object Object]')
      throw expected(argument, 'an object', value);
    for (const key in value) {
      if (Object.hasOwn(readers, key)) continue;
      throw invalid(`unknown option ${JSON.stringify(key)}; the options are ${known.join(', ')}`);
    }
    for (const key of known) {
      const option = (value as T)[key];
      if (option !== undefined) read[key] = readers[key](option, key);
    }
    return read;
  });
}

/** For a reader that looks inside an object, where a getter or a proxy may throw. */
function guarded<T>(read: Reader<T>): Reader<T> {
  return (value, argument) => {
    try {
      return read(value, argument);
    } catch (cause) {
      if (!isProxy(cause) && cause instanceof LockError) throw cause;
      throw Object.assign(invalid(`${argument} could not be read`), { cause });
    }
  };
}

function expected(argument: string, wanted: string, value: unknown): LockError {
  return invalid(`${argument} must be ${wanted}, not ${describe(value)}`);
}

/** Never quotes text or looks inside an object: a misplaced argument may hold a password. */
function describe(value: unknown): string {
  if (value == null || typeof value === 'number' || typeof value === 'boolean') return String(value);
  if (isDate(value)) return 'this Date';
  return typeof value === 'string' ? 'this string' : `this ${typeof value}`;
}

function invalid(message: string): LockError {
  return new LockError('INVALID_ARGUMENT', message);
}
