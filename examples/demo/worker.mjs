// A Node worker of the demo: `node worker.mjs STYLE LOCK COUNTER_FILE`. See crew.mjs for the conversation.

import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquireLock, connect, getLockStatus, releaseLock, withLock } from 'mongo-locked';

const [style, lock, counter] = process.argv.slice(2);
const cues = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message) => console.log(JSON.stringify(message));

const styles = {
  // The three functions have no queue, so this gets in only when nobody else is waiting.
  async fixed() {
    const take = () => acquireLock(lock, new Date(Date.now() + 60_000), process.pid);
    while ((await getLockStatus(lock)).startsWith('locked') || !(await take())) await sleep(10);
    await increment();
    await releaseLock(lock, process.pid);
  },
  queued: () => withLock(lock, { ttl: '3s' }, (lease) => increment(lease.previous)),
  unlocked: increment,
};

async function increment(previous) {
  const value = Number(readFileSync(counter, 'utf8'));
  say({ event: 'read', value, previous });
  await cues.next();
  writeFileSync(`${counter}.${process.pid}`, String(value + 1));
  renameSync(`${counter}.${process.pid}`, counter);
}

await connect();
for (;;) {
  say({ event: 'idle' });
  if ((await cues.next()).done) break;
  await styles[style]();
}
