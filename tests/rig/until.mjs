import { setTimeout as pause } from 'node:timers/promises';

/** Polls until `condition` gives something truthy, and returns that. An error from it ends the wait. */
export async function until(condition, { timeout = 30_000, what = String(condition), interval = 20 } = {}) {
  const expired = new Error(`Gave up after ${timeout} ms waiting for ${what}`);
  const { promise: deadline, reject } = deferred();
  const timer = setTimeout(reject, timeout, expired);
  try {
    for (;;) {
      // Raced, because a condition that asks a frozen server never settles.
      const value = await Promise.race([deadline, condition()]);
      if (value) return value;
      await Promise.race([deadline, pause(interval)]);
    }
  } finally {
    clearTimeout(timer);
  }
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred() {
  const settlers = {};
  const promise = new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject }));
  return { promise, ...settlers };
}
