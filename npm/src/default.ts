// The methods of the default client, as functions.

import { closeDefault, defaultClient } from './connections.js';
import { type Forwarded, forwarding } from './forward.js';
import type { Locks } from './types.js';

/** @internal */
export function onDefault<Name extends Forwarded>(name: Name): Locks[Name] {
  return forwarding(name, defaultClient);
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
