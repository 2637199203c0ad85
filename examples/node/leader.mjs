// Start several of these: one leads. On Ctrl-C it finishes its step and hands over at once.

import { setTimeout as sleep } from 'node:timers/promises';
import { close, connect, withLock } from 'mongo-locked';

await connect();
// Closing ends a wait and signals a leader, which keeps the lock until its body returns.
process.once('SIGINT', () => close());

async function lead(lease) {
  console.log(lease.previous ? `leading, after ${lease.previous.holder} failed` : 'leading');
  while (!lease.signal.aborted) await sleep(200); // One step of the leader's work.
  console.log('stepping down');
}

for (;;) {
  try {
    await withLock('leader', { ttl: '5s' }, lead);
  } catch (error) {
    if (error.code === 'CLOSED') break;
    if (error.code !== 'LOST' && error.code !== 'UNAVAILABLE') throw error;
    console.error(`${error.message}; standing again`);
  }
}
