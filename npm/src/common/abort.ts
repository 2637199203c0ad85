interface Waiters {
  cancels: Set<() => void>;
  listener(): void;
}

// All the calls that wait on one signal share one listener: Node warns of a leak at the eleventh.
const waitersOf = new WeakMap<AbortSignal, Waiters>();

/** Calls `cancel` when `signal` aborts, until the returned function is called. */
export function onAbort(signal: AbortSignal, cancel: () => void): () => void {
  const { cancels, listener } = waitersOf.get(signal) ?? addWaiters(signal);
  if (cancels.size === 0) signal.addEventListener('abort', listener);
  cancels.add(cancel);
  return () => {
    cancels.delete(cancel);
    if (cancels.size === 0) signal.removeEventListener('abort', listener);
  };
}

function addWaiters(signal: AbortSignal): Waiters {
  const waiters: Waiters = {
    cancels: new Set(),
    listener() {
      for (const cancel of waiters.cancels) cancel();
    },
  };
  waitersOf.set(signal, waiters);
  return waiters;
}

/** Settles as `work` does, or rejects with the reason of `signal` if that aborts first. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => reject(signal.reason));
    if (signal.aborted) reject(signal.reason);
    work.then(resolve, reject).finally(stopListening);
  });
}
