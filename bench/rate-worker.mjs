// `rate-worker.mjs URI` has clients that wait for a rate. Times are on the machine's monotonic clock.

import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';
import { now } from './clock.mjs';

const { connect } = await importOurs();
let clients;
let served = 0;

await answer({
  async connect({ size }) {
    clients = await Promise.all(Array.from({ length: size }, () => connect(process.argv[2])));
    return {};
  },

  /** Each client has one caller, which asks again as soon as it has started. */
  async saturate({ rate, end }) {
    const starts = [];
    await Promise.all(
      clients.map(async (locks) => {
        while (now() < end) {
          await locks.throttle('rate', { rate });
          starts.push(now());
        }
      }),
    );
    return { starts };
  },

  /** Leaves the callers waiting in the first client. One that fails ends the process. */
  queue({ rate, callers }) {
    for (let caller = 0; caller < callers; caller++)
      clients[0].throttle('rate', { rate }).then(() => served++);
    return {};
  },

  census: () => ({ served }),
});
