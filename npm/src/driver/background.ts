// Sockets and timers that do not keep Node alive. Node's driver has no option for that.

import { AsyncLocalStorage, createHook } from 'node:async_hooks';

const isBackground = new AsyncLocalStorage<true>();

const callbacks = {
  trackPromises: false,
  init(_id: number, _type: string, _trigger: number, resource: { unref?(): unknown }) {
    // A timer takes its reference after this hook has run.
    if (resource.unref && isBackground.getStore()) void Promise.resolve().then(() => resource.unref?.());
  },
};
const hook = createHook(callbacks);

/** Calls `work`. Nothing that it opens or schedules, now or later, keeps Node alive. */
export function inBackground<T>(work: () => T): T {
  hook.enable();
  return isBackground.run(true, work);
}
