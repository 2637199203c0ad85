// Async contexts: the caller's, kept for later, and one that has nothing of any caller's.

import { AsyncResource } from 'node:async_hooks';

export type Context = <T>(work: () => T) => T;

class Snapshot extends AsyncResource {
  constructor() {
    super('MongoLockedContext');
  }

  /** Jest reports any other resource, such as that of `AsyncLocalStorage.snapshot`, as a handle that was left open. */
  hasRef(): boolean {
    return false;
  }
}

export function presentContext(): Context {
  const snapshot = new Snapshot();
  return (work) => snapshot.runInAsyncScope(work);
}

/** Bun keeps a resource's stores out of reach, so there the context in which the package was loaded is the cleanest. */
const atLoad = presentContext();

/**
 * Calls `work` where no `AsyncLocalStorage` has a store, whatever earlier work has done with `enterWith`.
 *
 * Node has no call for this, and a snapshot from the start will not do, since the package may be loaded inside a request.
 * A resource inherits the stores as properties under symbols: one for each store until Node 22, and one for all since.
 */
export function inCleanContext<T>(work: () => T): T {
  const snapshot = atLoad(() => new Snapshot());
  for (const key of Object.getOwnPropertySymbols(snapshot)) {
    if (/store|context/i.test(key.description ?? '')) Reflect.set(snapshot, key, undefined);
  }
  return snapshot.runInAsyncScope(work);
}
