// `partition-worker.mjs URI` takes a share of some partitions. Times are on the machine's monotonic clock.

import { once } from 'node:events';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';
import { now } from './clock.mjs';

const locks = await (await importOurs()).connect(process.argv[2]);
const starts = [];
let errors = 0;
let spread;

function onError(error) {
  if (errors++ === 0) console.error(error);
}

await answer({
  join({ partitions, ttl }) {
    spread = locks.spread('work', { partitions, ttl, onError }, ({ signal }) => {
      starts.push(now());
      return signal.aborted || once(signal, 'abort');
    });
    return {};
  },

  async stop() {
    await spread.stop();
    return {};
  },

  owned: () => spread.owned,

  /** The starts of bodies and the number of errors since the last call. */
  census() {
    const census = { starts: starts.splice(0), errors };
    errors = 0;
    return census;
  },
});
