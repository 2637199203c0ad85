// `load-worker.mjs URI` is the worker of the load workloads. Unlike worker.mjs it counts the calls that fail,
// and can leave calls running between two requests.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';

const { connect, LockError } = await importOurs();
const clients = [await connect(process.argv[2])];
const clientFor = (index) => clients[index % clients.length];
const times = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)));
const nothing = () => {};

/** Every lease that was granted, since one that is garbage-collected stops renewing. */
const leases = [];
const unexpected = [];
const counts = { served: 0, failed: 0 };
let lastServedAt;

/** Counts a failure of the lock. Any other error is a mistake here, and ends the worker. */
function fail(error) {
  if (!(error instanceof LockError) || error.code === 'INVALID_ARGUMENT') throw error;
  counts.failed++;
}

function serve() {
  counts.served++;
  lastServedAt = performance.now();
}

const keepUnexpected = (lease) => lease && unexpected.push(lease);

async function timed(work) {
  const start = performance.now();
  await work();
  return { ms: performance.now() - start };
}

// Call number `index` of an operation is for the name `name:index`.
await answer({
  /** Replaces the client. Calls are spread evenly over the new ones. */
  async connect({ uris, options }) {
    await Promise.all(clients.splice(0).map((client) => client.close()));
    clients.push(...(await Promise.all(uris.map((uri) => connect(uri, options)))));
    return {};
  },

  census: () => ({
    ...counts,
    held: leases.filter((lease) => lease.isHeld).length,
    unexpected: unexpected.length,
    at: performance.now(),
    lastServedAt,
  }),

  /** Acquires `count` names and keeps them, with a thousand calls at a time. */
  async gather({ name, count, ttl }) {
    let next = 0;
    await times(Math.min(count, 1000), async () => {
      while (next < count) {
        const index = next++;
        await clientFor(index)
          .acquire(`${name}:${index}`, { ttl })
          .then((lease) => leases.push(lease), fail);
      }
    });
    return {};
  },

  releaseAll: () => timed(() => Promise.all(leases.splice(0).map((lease) => lease.release().catch(fail)))),

  cycle: ({ name }) => timed(() => clients[0].withLock(name, nothing).catch(fail)),

  // The following leave their calls running.

  /** Calls `withLock` once for each index, times `step`. With a step of 0, all calls are for one name. */
  ask({ name, count, step = 1 }) {
    for (let index = 0; index < count; index++) {
      clientFor(index)
        .withLock(`${name}:${index * step}`, nothing)
        .then(serve, fail);
    }
    return {};
  },

  /** The same, but a call that fails is made again after 100 ms. */
  insist({ name, count }) {
    times(count, async (index) => {
      for (;;) {
        try {
          return await clientFor(index).withLock(`${name}:${index}`, serve);
        } catch (error) {
          fail(error);
          await pause(100);
        }
      }
    });
    return {};
  },

  /** Has each caller take and release its own name, over and over. */
  loop({ name, count }) {
    times(count, async (index) => {
      for (;;) await clientFor(index).withLock(`${name}:${index}`, nothing).then(serve, fail);
    });
    return {};
  },

  /** Tries names that are held, once or with pauses of `every`. A try is served when it is answered. */
  tryBusy({ name, count, every }) {
    times(count, async (index) => {
      do {
        await clientFor(index).tryAcquire(`${name}:${index}`).then(keepUnexpected).then(serve, fail);
      } while (every && (await pause(every, true)));
    });
    return {};
  },

  waitForBusy({ name, count }) {
    times(count, (index) => clientFor(index).acquire(`${name}:${index}`).then(keepUnexpected, fail));
    return {};
  },
});
