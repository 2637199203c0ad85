// A queue of separate clients.

import { connect } from 'mongo-locked';
import { until } from '../rig/index.mjs';

/** The clients that a lock's document has places for. */
export const PLACES = 12;

/** Has `size` new clients wait for `name`, one after another as `observer` sees it. Each turn gives its token. */
export async function queueUp(t, uri, observer, size, name = 'x') {
  const turns = [];
  while (turns.length < size) {
    const locks = await connect(uri, { createIndexes: false });
    t.after(() => locks.close());
    turns.push(locks.withLock(name, ({ token }) => token));
    // Some are still waiting when their test ends.
    turns.at(-1).catch(() => {});
    await until(async () => {
      const { waiters, queued } = await observer.inspect(name);
      return waiters.length + queued === turns.length;
    });
  }
  return { turns };
}
