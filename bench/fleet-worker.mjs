// `fleet-worker.mjs URI LIBRARY` is the worker of the fleet workloads. It has many clients, each with its own sockets.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';
import { libraries } from './libraries.mjs';

const [uri, library] = process.argv.slice(2);
const { connect } = await importOurs();

/** Tries about once a second until it gets the lock. */
async function poll(attempt) {
  for (;;) {
    const lease = await attempt();
    if (lease) return lease;
    await pause(500 + 1000 * Math.random());
  }
}

async function ours(acquire) {
  const locks = await connect(uri);
  return { locks, acquire: (...args) => acquire(locks, ...args), release: (lease) => lease.release() };
}

const connectors = {
  ours: () => ours((locks, name, options) => locks.acquire(name, options)),
  polling: () => ours((locks, name) => poll(() => locks.tryAcquire(name))),
  locco: () => libraries.locco(uri),
  async 'mongo-locks'() {
    const { acquire, release } = await libraries['mongo-locks'](uri);
    return { acquire: (name) => poll(() => acquire(name)), release };
  },
};

const clients = [];
/** The numbers of the clients, in the order of their grants. */
const served = [];
const counts = { ended: 0, failed: 0, ran: 0 };
let lastEndedAt;
let kept;

async function count(call) {
  await call.catch((error) => {
    if (counts.failed++ === 0) console.error(error);
  });
  counts.ended++;
  lastEndedAt = Date.now();
}

async function takeTurn(index, { name, options, hold = 0 }) {
  const lease = await clients[index].acquire(name, options);
  served.push(index);
  if (hold > 0) await pause(hold * (0.5 + Math.random()));
  await clients[index].release(lease);
}

await answer({
  async connect({ size }) {
    while (clients.length < size) {
      const batch = Array.from({ length: Math.min(25, size - clients.length) }, connectors[library]);
      clients.push(...(await Promise.all(batch)));
    }
    return {};
  },

  census: () => ({ ...counts, served, lastEndedAt, isHeld: kept?.isHeld }),

  async hold({ name }) {
    kept = await clients[0].acquire(name);
    return {};
  },

  async release() {
    await clients[0].release(kept);
    return {};
  },

  /** The first client takes one turn, and says how long that took. */
  async turn(request) {
    const start = performance.now();
    await takeTurn(0, request);
    return { ms: performance.now() - start };
  },

  // The following leave their calls running.

  /** Each client asks for one turn, `gap` ms after the one before. */
  async ask({ gap, ...request }) {
    for (const index of clients.keys()) {
      count(takeTurn(index, request));
      if (gap) await pause(gap);
    }
    return {};
  },

  once({ name, hold }) {
    const job = () => pause(hold, counts.ran++);
    const orFail = ({ reason }) => reason === 'busy' && Promise.reject(new Error('A waiter was told "busy"'));
    for (const { locks } of clients)
      count(locks.once(name, { remember: '10m', wait: '1m' }, job).then(orFail));
    return {};
  },

  /** Each client has `callers` take turns for ever. */
  loop({ callers, ...request }) {
    const forever = async (index) => {
      for (;;) await count(takeTurn(index, request));
    };
    for (const index of clients.keys()) for (let caller = 0; caller < callers; caller++) forever(index);
    return {};
  },
});
