// The functions that need no client of the caller's: the methods of the default client, and `outside`.

import { unlessAborted } from '../common/abort.js';
import type { Locks } from '../common/locks.js';
import { callback, signalAmong } from './arguments.js';
import { inNoBody } from './body.js';
import { closeDefault, defaultClient, defaultClientForRunner, drainDefault } from './default-client.js';

/** The methods that give a promise, and so can wait for the default client. */
type AsyncMethod = Exclude<
  keyof Locks,
  'list' | 'watch' | 'jobs' | 'schedule' | 'elect' | 'spread' | 'drain' | 'close' | 'runtime'
>;

function onDefault<Name extends AsyncMethod>(name: Name): Locks[Name] {
  const callOn = (locks: Locks, args: unknown[]) => Reflect.apply(locks[name], locks, args);
  // An async function here would add a frame and two promises to every call that waits.
  const method = (...args: unknown[]) => {
    const locks = defaultClient();
    if (!(locks instanceof Promise)) return callOn(locks, args);
    return unlessAborted(locks, signalAmong(args)).then((locks) => callOn(locks, args));
  };
  return Object.defineProperty(method, 'name', { value: name }) as Locks[Name];
}

/** Waits for the lock, runs `body`, and releases on every way out. See {@link Locks.withLock}. */
export const withLock: Locks['withLock'] = onDefault('withLock');

/** Waits for the lock, first come, first served. See {@link Locks.acquire}. */
export const acquire: Locks['acquire'] = onDefault('acquire');

/** Takes the lock if it is free, and gives `null` if it is busy. See {@link Locks.tryAcquire}. */
export const tryAcquire: Locks['tryAcquire'] = onDefault('tryAcquire');

/** Runs `body` under the lock unless it has succeeded lately. See {@link Locks.once}. */
export const once: Locks['once'] = onDefault('once');

/** Runs `body` once on every tick, in one of the processes that call this. See {@link Locks.schedule}. */
export const schedule: Locks['schedule'] = (...args) => defaultClientForRunner().schedule(...args);

/** Reads a job's last runs. See {@link Locks.history}. */
export const history: Locks['history'] = onDefault('history');

/** Lets a job that is done run again. See {@link Locks.forget}. */
export const forget: Locks['forget'] = onDefault('forget');

/** Reads every job, with its state. See {@link Locks.jobs}. */
export const jobs: Locks['jobs'] = async function* jobs(options) {
  yield* (await defaultClient()).jobs(options);
};

/** Keeps every process from starting a job. See {@link Locks.pause}. */
export const pause: Locks['pause'] = onDefault('pause');

/** Ends a job's pause. See {@link Locks.unpause}. */
export const unpause: Locks['unpause'] = onDefault('unpause');

/** Has one of a job's schedules run it now. See {@link Locks.trigger}. */
export const trigger: Locks['trigger'] = onDefault('trigger');

/** Takes a job that has left the code off the list. See {@link Locks.retire}. */
export const retire: Locks['retire'] = onDefault('retire');

/** Runs `body` whenever this process leads. See {@link Locks.elect}. */
export const elect: Locks['elect'] = (...args: unknown[]) =>
  Reflect.apply(defaultClientForRunner().elect, undefined, args);

/** Runs `body` for this process's share of some partitions. See {@link Locks.spread}. */
export const spread: Locks['spread'] = (...args) => defaultClientForRunner().spread(...args);

/** Resolves when a rate lets this caller go. See {@link Locks.throttle}. */
export const throttle: Locks['throttle'] = onDefault('throttle');

/** Lets no caller of a rate go for a time. See {@link Locks.backOff}. */
export const backOff: Locks['backOff'] = onDefault('backOff');

/** Gives a lock's state now, and whenever its holders change. See {@link Locks.watch}. */
export const watch: Locks['watch'] = async function* watch(name, options) {
  yield* (await unlessAborted(Promise.resolve(defaultClient()), signalAmong([options]))).watch(name, options);
};

/** Takes over a lease that was detached. See {@link Locks.resume}. */
export const resume: Locks['resume'] = onDefault('resume');

/** Takes a fixed lease, which is not renewed. See {@link Locks.acquireLock}. */
export const acquireLock: Locks['acquireLock'] = onDefault('acquireLock');

/** Releases a fixed lease. See {@link Locks.releaseLock}. */
export const releaseLock: Locks['releaseLock'] = onDefault('releaseLock');

/** Makes a fixed lease last longer. See {@link Locks.extendLock}. */
export const extendLock: Locks['extendLock'] = onDefault('extendLock');

/** Says who holds the lock. See {@link Locks.getLockStatus}. */
export const getLockStatus: Locks['getLockStatus'] = onDefault('getLockStatus');

/** Reads a lock, and changes nothing. See {@link Locks.inspect}. */
export const inspect: Locks['inspect'] = onDefault('inspect');

/** Stops one lease from renewing. See {@link Locks.revoke}. */
export const revoke: Locks['revoke'] = onDefault('revoke');

/** Reads the locks in use. See {@link Locks.list}. */
export const list: Locks['list'] = async function* list(options) {
  yield* (await defaultClient()).list(options);
};

/** Stops the default client's schedules, elections and spreads, and waits for their bodies. See {@link Locks.drain}. */
export const drain: Locks['drain'] = () => drainDefault();

/** Closes the default client, if there is one. See {@link Locks.close}. */
export const close: Locks['close'] = (options?: unknown) => closeDefault(options);

/**
 * Calls `fn` as if inside no body, and gives its result. Whatever it starts queues for a lock like a stranger.
 *
 * Use it where a body starts something that will serve others too: a shared queue or pool, a listener, a timer.
 * Their calls would otherwise inherit the body's context, and be taken for part of its work.
 */
export function outside<T>(fn: () => T): T {
  return inNoBody(callback(fn, 'fn')) as T;
}
