// Start several of these: all fire on every tick, and one runs the job.

import { setTimeout as sleep } from 'node:timers/promises';
import { connect, once } from 'mongo-locked';

const PERIOD = 5000;

await connect();

// Any scheduler will do in place of this loop.
for (let tick = Math.ceil(Date.now() / PERIOD); ; tick++) {
  await sleep(Math.max(0, tick * PERIOD - Date.now()));
  const job = await once('report', { every: PERIOD }, () => console.log(`tick ${tick}: sent the report`));
  if (!job.ran) console.log(`tick ${tick}: skipped`);
}
