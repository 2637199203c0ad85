// `schedule-worker.mjs URI` runs many schedules in one client, and notes when each body starts.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';

const locks = await (await importOurs()).connect(process.argv[2], { timeout: '1m' });
const starts = [];
let errors = 0;

function onError(error) {
  if (errors++ === 0) console.error(error);
}

const names = (count) => Array.from({ length: count }, (_, index) => `job:${index}`);

await answer({
  /** Gives every job a full history, as it has after its first twenty ticks. */
  async age({ count }) {
    for (let run = 0; run < 20; run++) {
      await Promise.all(
        names(count).map((name) =>
          locks.once(name, { cron: '@yearly', timeZone: 'UTC', force: true }, () => {}),
        ),
      );
    }
    return {};
  },

  schedule({ count, cron, work }) {
    for (const name of names(count)) {
      locks.schedule(name, { cron, onError }, (_, { tick }) => {
        starts.push([tick.getTime(), name, Date.now()]);
        return pause(work);
      });
    }
    return {};
  },

  census: () => ({ starts, errors }),
});
