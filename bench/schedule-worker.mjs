// `schedule-worker.mjs URI` runs many schedules in one client, and notes when each body starts.

import { setTimeout as pause } from 'node:timers/promises';
import { answer } from './answer.mjs';
import { importOurs } from './checkout.mjs';

const { connect } = await importOurs();
const locks = await connect(process.argv[2], { timeout: '1m' });
const starts = [];
let [errors, running, mostRunning] = [0, 0, 0];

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

  async schedule({ count, cron, work, maxJobs }) {
    const client = maxJobs ? await connect(process.argv[2], { timeout: '1m', maxJobs }) : locks;
    for (const name of names(count)) {
      client.schedule(name, { cron, onError }, async (_, { tick }) => {
        starts.push([tick.getTime(), name, Date.now()]);
        mostRunning = Math.max(mostRunning, ++running);
        await pause(work);
        running--;
      });
    }
    return {};
  },

  census: () => ({ starts, errors, mostRunning }),
});
