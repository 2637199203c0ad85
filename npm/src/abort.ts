// All the calls that wait on one signal share one listener: Node warns of a leak at the eleventh.
const waiting = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls `cancel` when `signal` aborts, until the returned function is called. */
export function onAbort(signal: AbortSignal, cancel: () => void): () => void {
  const cancels = waiting.get(signal) ?? new Set();
  if (cancels.size === 0) {
    signal.addEventListener('abort', cancelAll);
    waiting.set(signal, cancels);
  }
  cancels.add(cancel);
  return () => {
    cancels.delete(cancel);
    if (cancels.size === 0) signal.removeEventListener('abort', cancelAll);
  };
}

function cancelAll(this: AbortSignal): void {
  for (const cancel of waiting.get(this) ?? []) cancel();
}
