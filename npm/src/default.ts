// The methods of the default client, as functions.

import { unlessAborted } from './abort.js';
import { signalAmong } from './arguments.js';
import { closeDefault, defaultClient } from './connections.js';
import type { Locks } from './types.js';

/** @internal The default client, unless a signal among the arguments of a call aborts first. */
export function connected(args: unknown[], client = defaultClient()): Promise<Locks> {
  return unlessAborted(Promise.resolve(client), signalAmong(args));
}

/** @internal */
export function onDefault<
  Name extends Exclude<keyof Locks, 'list' | 'watch' | 'schedule' | 'elect' | 'close'>,
>(name: Name): Locks[Name] {
  const callOn = (locks: Locks, args: unknown[]) => Reflect.apply(locks[name], locks, args);
  const callOnceConnected = async (client: Promise<Locks>, args: unknown[]) =>
    await callOn(await connected(args, client), args);
  // An async function here would add a frame and two promises to every call that waits.
  const method = (...args: unknown[]) => {
    const client = defaultClient();
    return client instanceof Promise ? callOnceConnected(client, args) : callOn(client, args);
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

/** Closes the default client, if there is one. See {@link Locks.close}. */
export const close: Locks['close'] = (options?: unknown) => closeDefault(options);
