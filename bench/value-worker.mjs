// `value-worker.mjs URI` has many callers in one client ask for one shared value.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';

const locks = await (await importOurs()).connect(process.argv[2], { timeout: '1m' });

const BYTES = 1_000_000;
const ROW = { id: 'a1', tag: 'x', currency: 'EUR' };
const values = {
  text: 'x'.repeat(BYTES),
  objects: Array(Math.floor(BYTES / (JSON.stringify(ROW).length + 1))).fill(ROW),
};

/** What the callers have got. */
let copies = [];

await answer({
  /** The event loop is blocked for `block` ms after the calls, so that their answers pile up. */
  async ask({ kind, callers, block = 0 }) {
    const get = () => locks.once(kind, { remember: '1h', share: true }, () => pause(300, values[kind]));
    const start = performance.now();
    const calls = Promise.all(Array.from({ length: callers }, get));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, block);
    copies = (await calls).map(({ value }) => value);
    const unserved = copies.filter((copy) => copy?.length !== values[kind].length).length;
    return { ms: performance.now() - start, unserved };
  },

  /** Lets go of the copies, and says how much of the heap they took. */
  drop() {
    const heapUsed = () => {
      globalThis.gc();
      return process.memoryUsage().heapUsed;
    };
    const before = heapUsed();
    copies = [];
    return { ownBytes: before - heapUsed() };
  },
});
