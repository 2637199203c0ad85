// `leader-worker.mjs URI` stands for election or watches. Times are on the machine's monotonic clock.

import { once } from 'node:events';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';
import { now } from './clock.mjs';

const locks = await (await importOurs()).connect(process.argv[2], { timeout: '1m' });
let election;
let term;
let states;

await answer({
  stand() {
    term = new Promise((resolve) => {
      election = locks.elect('leader', ({ token, signal }) => {
        resolve({ token, at: now() });
        return once(signal, 'abort');
      });
    });
    return {};
  },

  lead: () => term,

  async stop() {
    const at = now();
    await election.stop();
    return { at };
  },

  /** Waits to see a leader with a token above `after`. */
  async see({ after }) {
    states ??= locks.watch('leader')[Symbol.asyncIterator]();
    while (!((await states.next()).value.holders[0]?.token > after));
    return { at: now() };
  },
});
