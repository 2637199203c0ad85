// Start several of these: one leads. On Ctrl-C it finishes its step and hands over at once.

import { setTimeout as sleep } from 'node:timers/promises';
import { close, connect, elect } from 'mongo-locked';

await connect();
process.once('SIGINT', () => close());

elect('leader', { ttl: '5s' }, async (lease) => {
  console.log(lease.previous ? `leading, after ${lease.previous.holder} failed` : 'leading');
  while (!lease.signal.aborted) await sleep(200); // One step of the leader's work.
  console.log('stepping down');
});
