// Start several of these: one runs the job on each tick, and another takes over if it fails or dies.

import { connect, schedule } from 'mongo-locked';

await connect();

schedule('report', { cron: '*/2 * * * * *' }, (_lease, { tick }) => {
  console.log(`sent the report for ${tick.getTime() / 1000}`);
});
