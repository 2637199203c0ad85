// Seeing and steering jobs, and draining a client.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createLocks } from 'mongo-locked';
import { aborted, inTestStore, refused, reportsOf, START, throwing } from './support.mjs';

const HOURLY = { cron: '0 * * * *', timeZone: 'UTC', attempts: 1, onError() {} };
const at = (hours) => new Date(START.getTime() + hours * 3_600_000);

async function all(locks, options) {
  const jobs = [];
  for await (const job of locks.jobs(options)) jobs.push(job);
  return jobs;
}

test('jobs says how each job is doing, under a prefix too', async (t) => {
  const { store, client } = inTestStore(t);
  const [app, operator] = [client({ prefix: 'app:' }), client()];
  app.schedule('ok', HOURLY, () => {});
  app.schedule('failing', HOURLY, throwing(new Error('no paper')));
  const gone = app.schedule('gone', HOURLY, () => {});
  operator.schedule('new', { every: '1 day' }, () => {});
  await store.advance('1s');
  await gone.stop();
  await store.advance('62 min');

  const states = (jobs) => jobs.map(({ name, state }) => `${name} ${state}`);
  assert.deepEqual(states(await all(operator)), [
    'app:failing failing',
    'app:gone overdue',
    'app:ok ok',
    'new new',
  ]);
  assert.deepEqual(states(await all(app, { prefix: 'g' })), ['gone overdue']);
  const [failing] = await all(app);
  const [run] = await app.history('failing');
  assert.deepEqual(failing, {
    name: 'failing',
    cron: '0 * * * *',
    timeZone: 'UTC',
    state: 'failing',
    nextTick: at(2),
    lastRun: run,
    lastSuccess: null,
    lastFailure: run,
    paused: null,
  });
  assert.deepEqual([await operator.retire('app:gone'), await app.retire('gone')], [true, false]);
});

test('a pause stops schedules and once until its end, and a trigger runs all the same', async (t) => {
  const { store, client } = inTestStore(t);
  const [app, operator, ticks] = [client({ prefix: 'app:' }), client({ holder: 'ann' }), []];
  app.schedule('x', HOURLY, (_, { tick }) => ticks.push(tick));
  await store.advance('1s');
  assert.equal(await operator.pause('app:x', { note: 'why', until: at(3) }), true);
  await store.advance('90 min');
  assert.deepEqual((await all(app))[0].paused, { by: 'ann', note: 'why', until: at(3) });
  const { onError: _, ...once } = HOURLY;
  assert.deepEqual(await app.once('x', once, assert.fail), { ran: false, reason: 'paused' });

  assert.equal(await operator.trigger('app:x'), true);
  await store.advance('5s');
  assert.deepEqual(ticks, [at(1)]);
  await store.advance('90 min');
  assert.deepEqual(ticks, [at(1), at(3)]);

  await app.pause('x', { until: '2h' });
  assert.equal(await app.unpause('x'), true);
  await assert.rejects(app.pause('x', { until: START }), refused(/until must be in the future/));
  await assert.rejects(app.pause('x', { until: 60_000 }), refused(/too small to be a date/));
  await assert.rejects(app.pause('x', { note: 'n'.repeat(513) }), refused(/note must be 1 to 512 bytes/));
});

test('a triggered run that fails is reported as final, and is not tried again', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, told] = [client(), []];
  locks.schedule(
    'x',
    { every: '1 day', onError: (_, { final }) => told.push(final) },
    throwing(new Error('no')),
  );
  await store.advance('1s');
  await locks.trigger('x');
  await store.advance('1h');
  assert.deepEqual(told, [true]);
});

test('a full client leaves its ticks to another, and takes the rest in turn', async (t) => {
  const { store, client } = inTestStore(t);
  const [names, started, ends] = [['a', 'b', 'c', 'd', 'e'], [], []];
  for (const holder of ['one', 'two']) {
    const locks = client({ maxJobs: 2 });
    for (const name of names) {
      locks.schedule(name, HOURLY, () => {
        started.push([holder, name]);
        return new Promise((resolve) => ends.push(resolve));
      });
    }
  }
  await store.advance('61 min');
  assert.deepEqual(started.map(([holder]) => holder).sort(), ['one', 'one', 'two', 'two']);
  ends[0]();
  await store.advance('1s');
  assert.deepEqual(started.map(([, name]) => name).sort(), names);
  for (const end of ends) end();
  assert.throws(() => createLocks(store.uri, { maxJobs: 0 }), refused(/maxJobs must be 1 to/));
});

test('jobs that overload a client have equal turns', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, counts] = [client({ maxJobs: 1 }), [0, 0, 0, 0, 0]];
  let end = () => {};
  for (const job of counts.keys()) {
    locks.schedule(`${job}`, { every: '1 min', onError() {} }, () => {
      counts[job]++;
      return new Promise((resolve) => (end = resolve));
    });
  }
  for (let run = 0; run < 60; run++) {
    await store.advance('25s');
    end();
  }
  assert.ok(Math.max(...counts) - Math.min(...counts) <= 1 && counts[0] > 10, `${counts}`);
});

test('drain lets a run finish, signals a leader, and goes on serving locks', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, events] = [client(), []];
  let finish;
  locks.schedule('job', HOURLY, async (lease) => {
    await new Promise((resolve) => (finish = resolve));
    events.push(`finished, aborted: ${lease.signal.aborted}`);
  });
  locks.elect('leader', async ({ signal }) => events.push((await aborted(signal)).code));
  await store.advance('61 min');
  const drained = locks.drain().then(() => events.push('drained'));
  await store.advance('1s');
  await locks.withLock('request', () => events.push('served'));
  finish();
  await drained;
  locks.schedule('late', HOURLY, () => events.push('late'));
  await store.advance('3h');
  assert.deepEqual(events, ['CLOSED', 'served', 'finished, aborted: false', 'drained']);
});

test('drain waits neither inside a run nor past the timeout of a close', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  let hasDrained = false;
  locks.schedule('job', HOURLY, async () => {
    await locks.drain();
    hasDrained = true;
    await new Promise(() => {});
  });
  await store.advance('61 min');
  assert.ok(hasDrained);
  await Promise.all([locks.drain(), locks.close({ timeout: 0 })]);
});

test('the named exports steer jobs, and a program ends once it has drained', async () => {
  const main = async ({ schedule, jobs, pause, unpause, trigger, retire, drain, report }) => {
    await drain();
    const ran = new Promise((resolve) => schedule('x', { every: '3650 days' }, resolve));
    while (!(await trigger('x')));
    await ran;
    await drain();
    for await (const { state } of jobs())
      report([state, await pause('x'), await unpause('x'), await retire('x')]);
  };
  assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } }), [
    ['ok', true, true, true],
  ]);
});
