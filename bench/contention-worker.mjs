// `contention-worker.mjs URI LIBRARY` is the worker of the contention workloads. It has many clients, each with its own sockets.

import { setTimeout as pause } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';

const [uri, library] = process.argv.slice(2);
const { connect } = await importOurs();

/** The polling lock's places for readers, all of which a writer takes. */
const READERS = 255;

const pollDelay = () => 25 + 50 * Math.random();

/** The calls that an overloaded server has not answered in time. */
let failed = 0;

/** Each gives a function that runs `body` under a lock, and says whether it got that. A `wait` of null is for ever. */
const connectors = {
  async ours() {
    const locks = await connect(uri);
    return (name, terms, wait, signal, body) =>
      locks.withLock(name, { ...terms, wait: wait ?? 'forever', signal }, body).then(
        () => true,
        (error) => {
          if (error.code === 'UNAVAILABLE') failed++;
          else if (error.code !== 'BUSY' && !signal.aborted) throw error;
          return false;
        },
      );
  },

  /** The least that a lock can be: a counter, with no owners, no expiry and no order. */
  async polling() {
    const counters = (await MongoClient.connect(uri)).db().collection('counters');
    await counters.findOne();
    const take = async (_id, { limit, weight = 1, shared }, wait, signal, body) => {
      const [places, count] = limit ? [limit, weight] : [READERS, shared ? 1 : READERS];
      const end = performance.now() + (wait ?? Infinity);
      const attempt = () =>
        counters.updateOne({ _id, used: { $lte: places - count } }, { $inc: { used: count } });
      while ((await attempt()).modifiedCount === 0) {
        if (performance.now() >= end || signal.aborted) return false;
        await pause(Math.min(pollDelay(), end - performance.now()));
      }
      await body();
      await counters.updateOne({ _id }, { $inc: { used: -count } });
      return true;
    };
    return Object.assign(take, { create: (_id) => counters.insertOne({ _id, used: 0 }) });
  },
};

/** The terms of one turn, by the number of its caller. */
const TERMS = {
  mutex: () => ({}),
  semaphore: () => ({ limit: 10 }),
  weights: () => ({ limit: 10, weight: 1 + Math.floor(4 * Math.random()) }),
  readers: () => ({ shared: true }),
  'readers and a writer': (caller) => (caller === 0 ? {} : { shared: true }),
};

const clients = [];

await answer({
  async connect({ size }) {
    while (clients.length < size) {
      const batch = Array.from({ length: Math.min(25, size - clients.length) }, connectors[library]);
      clients.push(...(await Promise.all(batch)));
    }
    return {};
  },

  /** Has every caller ask again and again. Gives the share of the lock that was in use once it had warmed up. */
  async contend({ name, kind, size, callers, hold, wait, warmUp, window }) {
    await clients[0].create?.(name);
    const everyone = size * callers;
    // One for each caller, since Node goes through all of a signal's listeners to add another.
    const stops = Array.from({ length: everyone }, () => new AbortController());
    const from = performance.now() + warmUp;
    let [used, inside] = [0, 0];
    failed = 0;

    const keepAsking = async ({ signal }, caller) => {
      const rest = (ms) => pause(ms, undefined, { signal }).catch(() => {});
      await rest((Math.random() * warmUp) / 2);
      while (!signal.aborted) {
        const terms = TERMS[kind](caller);
        const share = (terms.weight ?? 1) / (terms.limit ?? (terms.shared ? Math.min(everyone, READERS) : 1));
        const hadTurn = await clients[caller % size](name, terms, wait, signal, async () => {
          const start = performance.now();
          inside += terms.shared ? 1 / (READERS + 1) : share;
          if (inside > 1.001) throw new Error(`${library} let too many hold at once`);
          await rest(hold);
          inside -= terms.shared ? 1 / (READERS + 1) : share;
          // Not until now, since a timer that fires late in a busy process is no work done.
          used += share * Math.max(0, Math.min(start + hold, from + window) - Math.max(start, from));
        });
        const isWriter = kind !== 'mutex' && !terms.limit && !terms.shared;
        if (hadTurn && isWriter) await rest(10 * hold);
        else if (!hadTurn && wait === 0) await rest(pollDelay());
      }
    };
    const stopAll = () => {
      for (const stop of stops) stop.abort();
    };
    setTimeout(stopAll, warmUp + window);
    await Promise.all(stops.map(keepAsking));
    return { use: used / window, failed };
  },
});
