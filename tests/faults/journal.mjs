// What must hold on every topology: nothing counts until it is on disk.

import assert from 'node:assert/strict';
import { fenced } from 'mongo-locked';
import { deferred } from '../rig/until.mjs';
import { LONG, scene, TTL, untilLost } from './scene.mjs';

export const inAnHour = () => new Date(Date.now() + 3_600_000);

/** `servers` are the mongods of `deployment` that have the data. */
export async function nothingCountsWhileTheJournalStalls(t, deployment, servers) {
  const { a: hasty, b: patient, database } = await scene(t, deployment, { timeout: '3s' });
  const data = deployment.client.db(database).collection('data');
  await data.insertOne({ _id: 1, state: 'new' });
  const fence = fenced(await patient.acquire('data', { ttl: LONG }), data);
  const renewing = await patient.acquire('renewing', { ttl: TTL });
  assert.equal(await patient.acquireLock('fixed', new Date(Date.now() + 600_000), 'me'), true);
  const [started, stalled] = [deferred(), deferred()];
  const job = patient.once('job', { remember: '1d', ttl: LONG }, () => started.resolve() ?? stalled.promise);
  await started.promise;

  // The job ends even if the stall fails, or closing its client would wait for it forever.
  const resumes = await Promise.all(servers.map((server) => server.stallJournal())).finally(stalled.resolve);
  const resume = () => Promise.all(resumes.map((resume) => resume()));
  t.after(resume);
  const pending = {
    mark: job,
    read: fence.findOne({ _id: 1 }),
    miss: fence.findOne({ _id: 1, state: 'paid' }),
    update: fence.updateOne({ _id: 1 }, { $set: { seen: true } }),
  };
  const acknowledged = [];
  for (const [what, write] of Object.entries(pending)) write.then(() => acknowledged.push(what));
  const refused = [
    ...Array.from({ length: 20 }, (_, n) => hasty.tryAcquire(`batched-${n}`)),
    hasty.acquireLock('other', inAnHour(), 'me'),
    hasty.extendLock('fixed', inAnHour(), 'me'),
  ];
  await Promise.all(refused.map((call) => assert.rejects(call, { code: 'UNAVAILABLE' })));
  await untilLost(renewing);
  assert.deepEqual(acknowledged, []);

  await resume();
  await Promise.all(Object.values(pending));
  assert.deepEqual(await patient.once('job', { remember: '1d' }, assert.fail), {
    ran: false,
    reason: 'done',
  });
}

/** Each gives whether the caller got the lock, and still has it. */
const WAYS_IN = [
  (locks, name) => locks.tryAcquire(name, { ttl: LONG }).then((lease) => () => lease?.isHeld ?? false),
  (locks, name) => locks.acquireLock(name, inAnHour(), 'me').then((got) => () => got),
  (locks, name) => locks.once(name, { remember: '1d' }, () => {}).then((result) => () => result.ran),
];

/** Kills a standalone server the moment that a client has the lock, and then lets another client try. */
export async function grantsSurviveCrashes(t, server, crashes) {
  const { a, b } = await scene(t, server, { timeout: '1m' });
  for (let crash = 0; crash < crashes; crash++) {
    const [take, name] = [WAYS_IN[crash % WAYS_IN.length], `lock-${crash}`];
    await a.withLock('reconnected', () => {});
    const first = await take(a, name);
    await server.crash();
    const second = await take(b, name);
    assert.deepEqual([first(), second()], [true, false], `crash ${crash}`);
  }
}
