// Does the jobs that come on stdin, and reports on stdout. `worker.rs` is the same in Rust.

import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';
import { acquireLock, connect, fenced, once, releaseLock, withLock } from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { now } from './clock.mjs';

const [uri, countersUri] = process.argv.slice(2);
const counters = new MongoClient(countersUri).db().collection('counters');
const report = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);

/** Reads the clock before `isHeld`, so the leases were held from `from` to `to` at least. */
async function watch({ id, hold }, leases) {
  const from = now();
  let wasLost = false;
  for (let to = from; ; to = now()) {
    const isHeld = leases.every((lease) => lease.isHeld);
    if (isHeld && wasLost) throw new Error('a lost lease came back');
    if (isHeld) report({ id, from, to, tokens: leases.map((lease) => lease.token) });
    wasLost = !isHeld;
    if (to >= from + hold) return;
    await pause(Math.min(40, from + hold - to + 1));
  }
}

async function body(job, leases) {
  if (!job.fenced) return watch(job, leases);
  const [counter, filter] = [fenced(leases[0], counters), { _id: job.names[0] }];
  const wrote = (await counter.findOne(filter)).value + 1;
  await watch(job, leases);
  if (await counter.updateOne(filter, { $set: { value: wrote } })) report({ id: job.id, wrote });
}

async function holdFixed(job) {
  const trustedUntil = now() + job.ttl * 0.8;
  if (!(await acquireLock(job.names[0], new Date(Date.now() + job.ttl), `job ${job.id}`))) return;
  const lease = {
    get isHeld() {
      return now() < trustedUntil;
    },
  };
  await watch(job, [lease]);
  await releaseLock(job.names[0], `job ${job.id}`);
}

function perform(job) {
  const { kind, names, ttl, wait, limit, maxHold, remember } = job;
  const alone = (lease) => body(job, [lease]);
  if (kind === 'fixed') return holdFixed(job);
  if (kind === 'several') return withLock(names, { ttl, wait }, (leases) => body(job, leases));
  if (kind === 'once') return once(names[0], { ttl, wait, remember }, alone);
  return withLock(names[0], { ttl, wait, limit, maxHold, shared: kind === 'shared' }, alone);
}

await connect(uri);
for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  perform(job).then(
    () => report({ id: job.id, outcome: 'OK' }),
    (error) => report({ id: job.id, outcome: error.code ?? 'FAILED', message: error.message }),
  );
}
