// `worker.mjs URI LIBRARY` answers each JSON line with one, and so do the workers in rust/. It times its own
// work, in milliseconds on the machine's monotonic clock. The first failure ends it.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { now } from './clock.mjs';
import { libraries } from './libraries.mjs';

const [uri, library] = process.argv.slice(2);
const { acquire, release } = await libraries[library](uri);
const leases = [];

/** Has every caller repeat `step` until the count or the time is used up. */
async function repeat({ callers, count = Infinity, ms = Infinity }, step) {
  const start = now();
  let begun = 0;
  const caller = async (_, number) => {
    while (begun < count && now() - start < ms) await step(begun++, number);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return { count: begun, ms: now() - start };
}

const operations = {
  /** Acquires and releases fresh names, or the same `names` names in rotation. With `reuse`, each caller keeps to one. */
  cycles: ({ name, extent, names = Infinity, reuse }) =>
    repeat(extent, async (index, caller) =>
      release(await acquire(`${name}:${reuse ? caller : index % names}`)),
    ),

  /** Takes turns on one name, and tells when each was asked for, granted and given up. */
  async contend({ name, extent, hold }) {
    const turns = [];
    await repeat(extent, async () => {
      const asked = now();
      const lease = await acquire(name);
      const granted = now();
      await pause(hold);
      turns.push([asked, granted, now()]);
      await release(lease);
    });
    return { turns, ended: now() };
  },

  async acquire({ name }) {
    const asked = now();
    leases.push(await acquire(name));
    return { asked, granted: now() };
  },

  /** Acquires fresh names and keeps them. */
  gather: ({ name, extent, ttl }) =>
    repeat(extent, async (index) => leases.push(await acquire(`${name}:${index}`, { ttl }))),

  census: () => ({ held: leases.filter((lease) => lease.isHeld).length }),

  /** Releases the latest lease. */
  async release() {
    const asked = now();
    await release(leases.pop());
    return { asked };
  },
};

await answer(operations);
