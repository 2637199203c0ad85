// Checks the types of arguments, and coerces nothing. Their ranges, and which options go together, are the addon's to check.

import { isDate, isGeneratorFunction, isGeneratorObject, isProxy } from 'node:util/types';
import { callSync, limits } from '../bridge/calls.js';
import { LockError } from '../common/error.js';
import type {
  CloseOptions,
  CronOptions,
  Duration,
  LockOptions,
  RunOptions,
  ScheduleOptions,
  SpreadOptions,
} from '../common/types.js';
import { sourceOf } from '../driver/source.js';

type Reader<T> = (value: unknown, argument: string) => T;

const MAX_U32 = 2 ** 32 - 1;
const MAX_QUOTED_LENGTH = 200;
/** Early in 1973 as milliseconds, and far beyond any date that is meant as seconds. */
const SMALLEST_DATE = 1e11;
const NUMBER_AND_UNIT = /^\s*[\d.]+\s*\p{L}/u;
const ISO_DATE = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)$/;

export const text: Reader<string> = (value, argument) => {
  if (typeof value !== 'string') throw expected(argument, 'a string', value);
  if (!value.isWellFormed()) throw invalid(`${argument} must be well-formed Unicode, with no lone surrogate`);
  return value;
};

export const flag: Reader<boolean> = (value, argument) => {
  if (typeof value !== 'boolean') throw expected(argument, 'true or false', value);
  return value;
};

function integer(max: number, description: string): Reader<number> {
  return (value, argument) => {
    if (typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= max) return value;
    throw expected(argument, description, value);
  };
}

export const duration: Reader<Duration> = (value, argument) => {
  if (typeof value === 'number' && Number.isFinite(value) && value >= 0) return value;
  if (typeof value !== 'string')
    throw expected(argument, "a duration: milliseconds, or text such as '30s'", value);
  return text(value, argument);
};

/** Half an hour to a week, as people write those in seconds. */
const USUAL_SECONDS = [1800, 3600, 7200, 10_800, 14_400, 21_600, 28_800, 43_200, 86_400, 604_800];

function refuseSeconds(value: number, argument: string): never {
  throw invalid(
    `${argument} is in milliseconds, but ${value} looks like seconds: write '${value}s' or '${value}ms'`,
  );
}

/** For a time that keeps others out, where seconds that are taken for milliseconds would let them in early. */
export const period: Reader<Duration> = (value, argument) => {
  if (typeof value === 'number' && ((value > 0 && value < 1000) || USUAL_SECONDS.includes(value)))
    refuseSeconds(value, argument);
  return duration(value, argument);
};

const reentrant: Reader<boolean | 'wait'> = (value, argument) => {
  if (typeof value === 'boolean' || value === 'wait') return value;
  throw expected(argument, "true, false or 'wait'", value);
};

function orForever(read: Reader<Duration>): Reader<Duration> {
  return (value, argument) => (value === Infinity ? 'forever' : read(value, argument));
}

const wait = orForever(duration);
const maxHold = orForever(period);

const remember: Reader<Duration | ((value: unknown) => unknown)> = (value, argument) =>
  typeof value === 'function' ? callback(value, argument) : orForever(period)(value, argument);

/** What a function that is given as `remember` has returned. That is often a time left, and so may be small or negative. */
export function remembered(time: unknown, run: { lock: string; value: unknown }): Duration {
  try {
    if (typeof time === 'number' && USUAL_SECONDS.includes(time))
      refuseSeconds(time, 'the result of remember');
    return orForever(duration)(typeof time === 'number' ? Math.max(time, 0) : time, 'the result of remember');
  } catch (error) {
    throw Object.assign(error as LockError, run);
  }
}

// By shape, because a test environment or another realm has an AbortSignal class of its own.
const signal = guarded((value, argument) => {
  const { aborted, addEventListener, removeEventListener } = Object(value);
  const listens = typeof addEventListener === 'function' && typeof removeEventListener === 'function';
  if (typeof aborted !== 'boolean' || !listens) throw expected(argument, 'an AbortSignal', value);
  return value as AbortSignal;
});

const pid = integer(MAX_U32, `a string, or an integer from 0 to ${MAX_U32}`);
const count = integer(Number.MAX_SAFE_INTEGER, 'a whole number');
export const token = integer(Number.MAX_SAFE_INTEGER, "a lease's token");

export const processId: Reader<string | number> = (value, argument) =>
  typeof value === 'string' ? text(value, argument) : pid(value, argument);

export const names = guarded((value, argument) => {
  if (!Array.isArray(value)) throw expected(argument, 'a string or an array of strings', value);
  const most = limits().names;
  if (value.length > most) throw invalid(`one call takes at most ${most} names, not ${value.length}`);
  return Array.from(value, (name) => text(name, 'each name'));
});

export const partitions = guarded<number | string[]>((value, argument) => {
  if (!Array.isArray(value))
    return integer(MAX_U32, 'a whole number or an array of strings')(value, argument);
  const most = limits().partitions;
  if (value.length > most) throw invalid(`${argument} must number 1 to ${most}, not ${value.length}`);
  return Array.from(value, (name) => text(name, 'each partition'));
});

const rate: Reader<string> = (value, argument) => {
  if (typeof value !== 'string') throw expected(argument, "text such as '100/min'", value);
  return text(value, argument);
};

export const callback: Reader<(...args: unknown[]) => unknown> = (value, argument) => {
  if (typeof value !== 'function') throw expected(argument, 'a function', value);
  return value as (...args: unknown[]) => unknown;
};

export type Body = (...args: unknown[]) => Promise<unknown>;

export function body(value: unknown): Body {
  const refusal =
    'body must not be or return a generator or a cursor, whose work would come after the release; loop over it inside the body';
  if (isGeneratorFunction(value)) throw invalid(refusal);
  const work = callback(value, 'body');
  // A thenable such as a Mongoose query starts when it is awaited, which has to be here, in the body's context.
  return async (...args) => {
    const result = await work(...args);
    if (isGeneratorObject(result) || isCursor(result)) throw invalid(refusal);
    return result;
  };
}

/** One of the driver's or of Mongoose's. */
function isCursor(value: unknown): boolean {
  if (typeof value !== 'object' || !value) return false;
  return Symbol.asyncIterator in value && ('hasNext' in value || 'eachAsync' in value);
}

/** A date in milliseconds since 1970, or else a duration in text. */
const dateOrDuration: Reader<Duration> = (value, argument) => {
  if (typeof value === 'string' && NUMBER_AND_UNIT.test(value)) return duration(value, argument);
  if (typeof value === 'number' && value < SMALLEST_DATE) {
    throw invalid(
      `${argument} is ${value}, which is too small to be a date. A number counts milliseconds since 1970, not ` +
        "seconds, and not from now: for a minute, write Date.now() + 60_000, or '60s'",
    );
  }
  const date = typeof value === 'number' ? new Date(value) : value;
  const time = isDate(date) ? Date.prototype.getTime.call(date) : parseDate(date);
  if (Number.isNaN(time)) {
    throw expected(
      argument,
      "a valid Date, or ISO 8601 text with a zone such as '2030-01-31T12:00:00Z', or milliseconds since 1970, " +
        "or a duration such as '60s'",
      value,
    );
  }
  return time;
};

/** The time from now until a date. A duration in text is that already. */
export const timeUntil: Reader<Duration> = (value, argument) => {
  const time = dateOrDuration(value, argument);
  if (typeof time === 'string') return time;
  const remaining = time - Date.now();
  if (remaining <= 0) throw invalid(`${argument} must be in the future, not ${new Date(time).toISOString()}`);
  return remaining;
};

function parseDate(value: unknown): number {
  const day = typeof value === 'string' && ISO_DATE.exec(value)?.[1];
  // Date.parse takes 30 February for a day in March.
  return day && new Date(day).toJSON()?.startsWith(day) ? Date.parse(value as string) : NaN;
}

type Kind = 'lock' | 'once' | 'schedule' | 'elect' | 'spread' | 'resume' | 'throttle';

/** Every option of a call that takes a lock or a rate: its reader, and the calls that have it. It crosses to the addon by its name. */
const CALL_OPTIONS = {
  ttl: [period, 'lock', 'once', 'schedule', 'elect', 'spread', 'resume'],
  wait: [wait, 'lock', 'once', 'schedule', 'resume', 'throttle'],
  signal: [signal, 'lock', 'once', 'schedule', 'elect', 'spread', 'resume', 'throttle'],
  maxHold: [maxHold, 'lock', 'once', 'schedule', 'elect', 'spread', 'resume'],
  holder: [text, 'lock', 'once', 'schedule', 'elect', 'spread', 'resume'],
  reentrant: [reentrant, 'lock', 'once', 'schedule'],
  shared: [flag, 'lock'],
  limit: [count, 'lock', 'elect'],
  weight: [count, 'lock', 'elect', 'throttle'],
  rate: [rate, 'lock', 'throttle'],
  burst: [count, 'lock', 'throttle'],
  history: [flag, 'lock', 'once', 'elect', 'spread'],
  cron: [text, 'once', 'schedule'],
  timeZone: [text, 'once', 'schedule'],
  every: [period, 'once', 'schedule'],
  attempts: [count, 'once', 'schedule'],
  remember: [remember, 'once'],
  share: [flag, 'once'],
  force: [flag, 'once'],
  retryDelay: [duration, 'schedule'],
  catchUp: [orForever(period), 'schedule'],
  onError: [callback, 'schedule', 'elect', 'spread'],
  partitions: [partitions, 'spread'],
} satisfies Record<
  keyof (LockOptions & RunOptions & CronOptions) | keyof ScheduleOptions | keyof SpreadOptions,
  [Reader<unknown>, ...Kind[]]
>;

export type CallOptions = {
  [Name in keyof typeof CALL_OPTIONS]?: ReturnType<(typeof CALL_OPTIONS)[Name][0]>;
};

function optionsOf(kind: Kind): Reader<CallOptions> {
  const own = Object.entries(CALL_OPTIONS).filter(([, [, ...kinds]]) =>
    kinds.some((other) => other === kind),
  );
  return options(Object.fromEntries(own.map(([name, [reader]]) => [name, reader as Reader<unknown>])));
}

export const callOptions: Record<Kind, Reader<CallOptions>> = {
  lock: optionsOf('lock'),
  once: optionsOf('once'),
  schedule: optionsOf('schedule'),
  elect: optionsOf('elect'),
  spread: optionsOf('spread'),
  resume: optionsOf('resume'),
  throttle: optionsOf('throttle'),
};
export const detachOptions = options({ ttl: period });
export const waitOptions = options({ wait, signal });
export const watchOptions = options({ signal });
export const historyOptions = options({ limit: count });
export const forgetOptions = options({ token });
export const listOptions = options({ prefix: text });
export const pauseOptions = options({ note: text, until: orForever(dateOrDuration) });
export const revokeOptions = options({ token, now: flag, note: text });
export const connectOptions = options({
  database: text,
  collection: text,
  holder: text,
  timeout: duration,
  createIndexes: flag,
  prefix: text,
  maxJobs: integer(MAX_U32, 'a whole number'),
  defaults: options({ ttl: period, wait, maxHold }),
});

export const source = guarded<string | object>((value) => {
  if (typeof value === 'string') return text(value, 'uri');
  if (sourceOf(value)) return value as object;
  const hint = typeof Object(value).then === 'function' ? '; await it first' : '';
  const wanted = 'a URI, a MongoClient or Db of version 6 or later, or a Mongoose instance or connection';
  throw invalid(`${expected('source', wanted, value).message}${hint}`);
});

export const testStoreOptions = options({
  now(value, argument) {
    const time = isDate(value) ? Date.prototype.getTime.call(value) : NaN;
    if (time >= 0) return time;
    throw expected(argument, 'a valid Date, from 1970 on', value);
  },
} satisfies { now: Reader<number> });

export const shutdownLimits = options({ grace: wait, timeout: wait });
const closeTypes = options({ grace: wait, timeout: wait, release: flag });

/** This checks the values too, since a bad one must be refused before anything has been closed. */
export const closeOptions: Reader<CloseOptions> = (value, argument) => {
  const how = closeTypes(value, argument);
  callSync('closeTimes', how);
  return how;
};

/** The signal in a call's options. Whatever is wrong with those is for the call itself to report. */
export function signalAmong(args: unknown[]): AbortSignal | undefined {
  try {
    return signal(args.map((arg) => Object(arg).signal).find(Boolean), 'signal');
  } catch {
    return undefined;
  }
}

/** The arguments after the name, where the options may be left out. */
export function optionsAndBody([first, second]: unknown[]): [options: unknown, body: unknown] {
  return typeof first === 'function' && second === undefined ? [undefined, first] : [first, second];
}

export function options<T extends object>(readers: { [Key in keyof T]: Reader<T[Key]> }): Reader<Partial<T>> {
  const known = Object.keys(readers) as (keyof T & string)[];
  return guarded((value, argument) => {
    const read: Partial<T> = {};
    if (value === undefined) return read;
    if (Object.prototype.toString.call(value) !== '[object Object]')
      throw expected(argument, 'an object', value);
    for (const key in value) {
      if (Object.hasOwn(readers, key)) continue;
      throw invalid(`unknown option ${quoted(key)}; the options are ${known.join(', ')}`);
    }
    for (const key of known) {
      const option = (value as T)[key];
      if (option !== undefined) read[key] = readers[key](option, key);
    }
    return read;
  });
}

/** For a reader that looks inside an object, where a getter or a proxy may throw. */
export function guarded<T>(read: Reader<T>): Reader<T> {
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

/** A user's text for a message: in quotes, and cut short if it is long. */
function quoted(value: string): string {
  return JSON.stringify(value.slice(0, MAX_QUOTED_LENGTH)) + (value.length > MAX_QUOTED_LENGTH ? '...' : '');
}

export function invalid(message: string): LockError {
  return new LockError('INVALID_ARGUMENT', message);
}
