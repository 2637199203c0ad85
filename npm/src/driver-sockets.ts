// Gets dead sockets out of a pool that is not ours to replace.

import * as timers from 'node:timers';

const { setTimeout } = timers;

/** How long an answer may still take once there is reason to expect it. */
export const GRACE_MS = 1000;

/** Together they cover the driver's default pool of 100. */
const ROUNDS = [1, 3, 12, 85];

/**
 * When one socket has gone silent the whole pool usually has, and finding that out a command at a time would take longer
 * than a lease lasts. Each `hello` that goes unanswered keeps its socket out of the pool, so ever more of them are sent
 * until one gets a new socket and an answer. Giving up the others then closes theirs. A server that is only slow to write
 * answers the first.
 */
export async function clearDeadSockets(
  hello: (signal: AbortSignal) => Promise<unknown>,
  patience: number,
): Promise<void> {
  const controllers: AbortController[] = [];
  let isOver = false;
  const ended: Promise<unknown>[] = [];
  for (const count of ROUNDS) {
    for (let index = 0; index < count; index++) {
      const controller = new AbortController();
      controllers.push(controller);
      // A failure is news too: the driver has seen it, and clears its pool by itself.
      ended.push(hello(controller.signal).catch(() => {}));
    }
    isOver = await Promise.race([
      Promise.race(ended).then(() => true),
      sleep(patience / 3).then(() => false),
    ]);
    if (isOver) break;
  }
  await Promise.race([Promise.all(ended), sleep(patience + GRACE_MS)]);
  for (const controller of controllers) controller.abort();
}

/** It does not keep Node alive. */
export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms).unref());
}
