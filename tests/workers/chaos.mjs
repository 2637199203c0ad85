// Does the jobs that come on stdin, and reports on stdout. `chaos.rs` is the same in Rust.
// The arguments are URI COUNTERS_URI GRACE. SIGTERM closes the client with that grace, and the process then exits.

import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';
import {
  acquireLock,
  close,
  connect,
  elect,
  fenced,
  once,
  releaseLock,
  resume,
  schedule,
  spread,
  throttle,
  watch as watchLock,
  withLock,
} from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { now } from '../chaos/clock.mjs';

const [uri, countersUri, grace] = process.argv.slice(2);
const counters = new MongoClient(countersUri).db().collection('counters');
const report = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);

/** Ends the bodies that have no tick or partition, so that a worker does not take seconds to stop. */
let isTerminated = false;

/** When the event loop last turned. It cannot turn between a rate's leave to go and the caller's next line. */
let turnedAt = now();
setInterval(() => {
  turnedAt = now();
}, 10).unref();

/** Reads the clock before `isHeld`, so the leases were held from `from` to `to` at least. */
async function watch({ id, hold, partition }, leases, stopsEarly = () => isTerminated && !partition) {
  const from = now();
  let wasLost = false;
  for (let to = from; ; to = now()) {
    const isHeld = leases.every((lease) => lease.isHeld);
    if (isHeld && wasLost) throw new Error('a lost lease came back');
    if (isHeld) report({ id, partition, from, to, tokens: leases.map((lease) => lease.token) });
    wasLost = !isHeld;
    if (to >= from + hold || stopsEarly()) return;
    await pause(Math.min(40, from + hold - to + 1));
  }
}

async function body(job, leases) {
  if (!job.fenced) return watch(job, leases);
  const [counter, filter] = [fenced(leases[0], counters), { _id: job.names[0] }];
  const wrote = (await counter.findOne(filter)).value + 1;
  await watch(job, leases);
  if (await counter.updateOne(filter, { $set: { value: wrote } }))
    report({ id: job.id, partition: job.partition, tokens: [leases[0].token], wrote });
}

async function attempt(job, lease, { tick, attempt }) {
  report({ id: job.id, token: lease.token, tick, attempt });
  const signal = job.heeds ? lease.signal : undefined;
  await watch(job, [lease], () => signal?.aborted);
  const fails = job.flaky ? (tick / job.period + attempt) % 3 !== 0 : job.fails;
  const ending = signal?.aborted ? 'stopped' : fails ? 'failed' : 'finished';
  report({ id: job.id, ending, wasHeld: lease.isHeld });
  if (ending === 'failed') throw new Error('it was meant to fail');
  if (job.heeds === 'throwing') signal.throwIfAborted();
}

function runSchedule(job) {
  const { ttl, cron, attempts } = job;
  const onError = ({ code, message }, { tick, attempt, final }) =>
    report({ id: job.id, told: { tick: tick && +tick, attempt, final, code, message } });
  const options = { ttl, cron, attempts, retryDelay: job.retryDelay, onError };
  schedule(job.names[0], options, (...args) => attempt(job, ...args));
  return new Promise(() => {});
}

function runSpread(job) {
  const { id, ttl, partitions } = job;
  const onError = ({ code, message }) => report({ id, told: { code, message } });
  spread(job.names[0], { ttl, partitions, onError }, async (lease, partition) => {
    while (!lease.signal.aborted) await body({ ...job, names: [lease.name], partition }, [lease]);
  });
  return new Promise(() => {});
}

async function pace(job) {
  const { id, kind, names, ttl, wait, rate, burst, limit, weight } = job;
  const reportStart = () => report({ id, start: { from: turnedAt, to: now() } });
  if (kind === 'throttle') return throttle(names[0], { rate, burst, weight, wait }).then(reportStart);
  return withLock(names[0], { ttl, wait, rate, burst, limit }, (lease) => {
    reportStart();
    return watch(job, [lease]);
  });
}

async function holdFixed(job) {
  const trustedUntil = now() + job.ttl * 0.8;
  const end = new Date(Date.now() + job.ttl);
  if (!(await acquireLock(job.names[0], end, `job ${job.id}`, { wait: job.wait }))) return;
  const lease = {
    get isHeld() {
      return now() < trustedUntil;
    },
  };
  await watch(job, [lease]);
  await releaseLock(job.names[0], `job ${job.id}`);
}

async function carry(job, lease) {
  await body(job, [lease]);
  if (job.kind === 'send' || job.passesOn) report({ id: job.id, handle: await lease.detach() });
}

/** Leads at most once, since a job reports one hold. */
async function stand(job) {
  const errors = [];
  const options = { ttl: job.ttl, onError: (error) => errors.push(error) };
  const election = elect(job.names[0], options, (lease) => election.stop().then(() => body(job, [lease])));
  await pause(job.wait);
  await election.stop();
  if (errors.length > 0) throw errors[0];
}

async function holdAndClose(job) {
  const own = await connect(uri);
  const closing = (lease) =>
    Promise.all([body(job, [lease]), own.close({ grace: job.hold / 4, timeout: job.hold / 2 })]);
  await own.withLock(job.names[0], { ttl: job.ttl, wait: job.wait }, closing).finally(() => own.close());
}

async function follow(job) {
  const signal = AbortSignal.timeout(Math.round(job.hold));
  try {
    for await (const { holders } of watchLock(job.names[0], { signal })) {
      if (holders.length > 1 || holders[0]?.expired)
        throw new Error(`a watcher saw ${JSON.stringify(holders)}`);
    }
  } catch (error) {
    if (error !== signal.reason) throw error;
  }
}

async function perform(job) {
  const { kind, names, ttl, wait, limit, weight, cron, attempts } = job;
  const [maxHold, remember] = [job.maxHold, job.remember].map((ms) => ms && `${ms}ms`);
  const alone = (lease) => body(job, [lease]);
  if (kind === 'fixed') return holdFixed(job);
  if (kind === 'send') return withLock(names[0], { ttl, wait }, (lease) => carry(job, lease));
  if (kind === 'resume') return resume(job.handle, { ttl }, (lease) => carry(job, lease));
  if (kind === 'elect') return stand(job);
  if (kind === 'schedule') return runSchedule(job);
  if (kind === 'spread') return runSpread(job);
  if (kind === 'throttle' || kind === 'paced') return pace(job);
  if (kind === 'closing') return holdAndClose(job);
  if (kind === 'watch') return follow(job);
  if (kind === 'several') return withLock(names, { ttl, wait }, (leases) => body(job, leases));
  if (kind === 'once') return once(names[0], { ttl, wait, remember }, alone);
  if (kind === 'tick')
    return once(names[0], { ttl, wait, cron, attempts }, (...args) => attempt(job, ...args));
  return withLock(names[0], { ttl, wait, limit, weight, maxHold, shared: kind === 'shared' }, alone);
}

await connect(uri);
process.once('SIGTERM', async () => {
  isTerminated = true;
  await close({ grace: `${grace}ms` });
  process.exit();
});
for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  perform(job).then(
    () => report({ id: job.id, outcome: 'OK' }),
    (error) => report({ id: job.id, outcome: error.code ?? 'FAILED', message: error.message }),
  );
}
