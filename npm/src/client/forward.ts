// Calls on a client that may have yet to connect.

import { unlessAborted } from '../common/abort.js';
import type { Locks } from '../common/locks.js';
import { signalAmong } from './arguments.js';

/** The methods that give a promise, and so can wait for a client. */
export type Forwarded = Exclude<keyof Locks, 'list' | 'watch' | 'schedule' | 'elect' | 'close' | 'runtime'>;

/** The client, unless a signal among the arguments of a call aborts first. */
export function connected(args: unknown[], client: Locks | Promise<Locks>): Promise<Locks> {
  return unlessAborted(Promise.resolve(client), signalAmong(args));
}

/** A function that calls the method `name` of whichever client is the `current` one. */
export function forwarding<Name extends Forwarded>(
  name: Name,
  current: () => Locks | Promise<Locks>,
): Locks[Name] {
  const callOn = (locks: Locks, args: unknown[]) => Reflect.apply(locks[name], locks, args);
  const callOnceConnected = async (client: Promise<Locks>, args: unknown[]) =>
    await callOn(await connected(args, client), args);
  // An async function here would add a frame and two promises to every call that waits.
  const method = (...args: unknown[]) => {
    const client = current();
    return client instanceof Promise ? callOnceConnected(client, args) : callOn(client, args);
  };
  return Object.defineProperty(method, 'name', { value: name }) as Locks[Name];
}
