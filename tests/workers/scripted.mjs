// Answers each line `{ id, call, ...arguments }` with `{ id, value }` or `{ id, error }`.

import { appendFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, fenced } from 'mongo-locked';

const leases = new Map();
let locks;
let address;

const calls = {
  async connect({ uri }) {
    locks = await connect(uri);
    address = uri;
  },
  close: () => locks.close(),
  inspect: ({ name }) => locks.inspect(name),
  revokeNow: ({ name, token }) => locks.revoke(name, { token, now: true }),
  acquireLock: ({ name, ttl, owner }) => locks.acquireLock(name, new Date(Date.now() + ttl), owner),
  releaseLock: ({ name, owner }) => locks.releaseLock(name, owner),

  async acquire({ name, ...options }) {
    const lease = await locks.acquire(name, options);
    leases.set(name, lease);
    return { token: lease.token, previous: lease.previous };
  },
  release: ({ name }) => leases.get(name).release(),
  detach: ({ name, ttl }) => leases.get(name).detach({ ttl }),
  async resume({ handle }) {
    const lease = await locks.resume(handle);
    leases.set(lease.name, lease);
    return { token: lease.token };
  },
  async reacquire(args) {
    await calls.release(args);
    return calls.acquire(args);
  },

  /** Takes `name`, and asks for `inner` inside its body once somebody has that. */
  nest: ({ name, inner }) =>
    locks.withLock(name, async () => {
      while ((await locks.inspect(inner)).holders.length === 0) await sleep(20);
      await locks.withLock(inner, () => {});
    }),

  /** Takes turn after turn, and writes its token to the file `log` at the start and the end of each. */
  async takeTurns({ name, turns, log }) {
    for (let turn = 0; turn < turns; turn++) {
      await locks.withLock(name, async ({ token }) => {
        appendFileSync(log, `${token}\n`);
        await sleep(2);
        appendFileSync(log, `${token}\n`);
      });
    }
  },

  /** Gives the outcome of each of `callers` concurrent calls to a job that takes `work`. */
  once({ name, callers, work, ...options }) {
    const job = () => {
      console.log(JSON.stringify({ started: name }));
      return sleep(work);
    };
    const call = async () => (await locks.once(name, options, job)).reason ?? 'ran';
    return Promise.all(Array.from({ length: callers }, call));
  },

  /** The same with a shared result, which is the id of the process that computes it. */
  share({ name, callers, work, ...options }) {
    const fill = () => {
      console.log(JSON.stringify({ started: name }));
      return sleep(work, process.pid);
    };
    const call = async () => (await locks.once(name, { ...options, share: true }, fill)).value;
    return Promise.all(Array.from({ length: callers }, call));
  },

  /** Runs for ever, and reports the tick of each run as it starts and as it finishes. */
  schedule({ name, work, ...options }) {
    locks.schedule(name, options, async (_, { tick, attempt }) => {
      console.log(JSON.stringify({ started: +tick, attempt }));
      await sleep(work);
      console.log(JSON.stringify({ finished: +tick }));
    });
  },

  fencedIncrement: ({ name }) =>
    withDatabase((database) =>
      fenced(leases.get(name), database.collection('items')).updateOne({ _id: 1 }, { $inc: { n: 1 } }),
    ),
  fencedIncrementInTransaction: ({ name }) =>
    withDatabase((database, session) => {
      const items = fenced(leases.get(name), database.collection('items'), { session });
      return session.withTransaction(() => items.updateOne({ _id: 1 }, { $inc: { n: 1 } }));
    }),
};

async function withDatabase(use) {
  // Imported late, because few tests need it and it takes long to load.
  const client = new (await import('mongodb')).MongoClient(address);
  return client.withSession((session) => use(client.db(), session)).finally(() => client.close());
}

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, call, ...args } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ id, value: await calls[call](args) }));
  } catch ({ message, code, holder, reason }) {
    console.log(JSON.stringify({ id, error: { message, code, holder, reason } }));
  }
});
