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
 * until one gets a new socket and an answer. Giving up the others then closes theirs.
 *
 * A server that is only slow, and a pool that is only busy, answer the first `hello` first, and `onDead` is not called.
 */
export async function clearDeadSockets(
  hello: (signal: AbortSignal) => Promise<unknown>,
  patience: number,
  onDead: () => void,
): Promise<void> {
  const controllers: AbortController[] = [];
  const hellos: Promise<boolean>[] = [];
  const send = (isLater: boolean) => {
    const controller = new AbortController();
    controllers.push(controller);
    // The driver has seen a failure, and clears its pool by itself.
    hellos.push(
      hello(controller.signal).then(
        () => isLater,
        () => false,
      ),
    );
  };

  let isDead: boolean | undefined;
  for (const count of ROUNDS) {
    for (let sent = 0; sent < count; sent++) send(hellos.length > 0);
    // The last round has to connect and log in, which takes about ten round trips.
    isDead = await Promise.race([
      ...hellos,
      sleep(count === ROUNDS.at(-1) ? patience * 3 + GRACE_MS : patience / 3),
    ]);
    if (isDead !== undefined) break;
  }
  if (isDead) onDead();
  if (isDead !== undefined) await Promise.race([Promise.all(hellos), sleep(patience + GRACE_MS)]);
  for (const controller of controllers) controller.abort();
}

/** It does not keep Node alive. */
export function sleep(ms: number): Promise<undefined> {
  return new Promise((resolve) => setTimeout(resolve, ms, undefined).unref());
}
