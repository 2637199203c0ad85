// A tick ends in a success, or in a failure that somebody is told of, and the history says what really happened.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createLocks, fenced } from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { deferred } from '../../rig/until.mjs';
import { aborted, inTestStore, outcomesOf, refused, reportsOf, START, throwing } from './support.mjs';

const HOURLY = { cron: '@hourly' };
const DAILY = { every: '1 day' };
const hour = (count) => new Date(START.getTime() + count * 3_600_000);
const hang = () => new Promise(() => {});

/** An `onError`, and what it has been told. */
function listener() {
  const told = [];
  return { told, onError: (error, about) => told.push({ error: error.code ?? error.message, ...about }) };
}

test('a rolling deploy interrupts a run again and again, and uses up no attempt', async (t) => {
  const { store, client } = inTestStore(t);
  const { told, onError } = listener();
  const attempts = [];
  const start = (work) => {
    const locks = client();
    locks.schedule('x', { ...HOURLY, onError }, (lease, { attempt }) => work(lease, attempts.push(attempt)));
    return locks;
  };
  const stops = [
    ({ signal }) => aborted(signal),
    async ({ signal }) => Promise.reject(await aborted(signal)),
    async ({ signal }) => Promise.reject(new Error('stopped', { cause: await aborted(signal) })),
  ];
  const work = (lease, count) => (count <= 6 ? stops[count % 3](lease) : 'finished');
  let running = start(work);
  await store.advance('1h');
  for (let pod = 0; pod < 6; pod++) {
    const next = start(work);
    await store.advance('2s');
    await running.close();
    await store.advance('2s');
    running = next;
  }
  assert.deepEqual([attempts, told], [Array(7).fill(1), []]);
  assert.deepEqual(await outcomesOf(running, 'x'), [...Array(6).fill('interrupted'), 'succeeded']);
});

test('an interrupted run is reported if it has an error of its own, or if it used up its tick', async (t) => {
  const { store, client } = inTestStore(t);
  const { told, onError } = listener();
  const locks = client();
  const bodies = {
    own: [3, ({ signal }) => aborted(signal).then(throwing(new Error('no rollback')))],
    returns: [1, ({ signal }) => aborted(signal)],
    throws: [1, async ({ signal }) => Promise.reject(await aborted(signal))],
  };
  const schedules = Object.entries(bodies).map(([name, [attempts, body]]) =>
    locks.schedule(name, { ...HOURLY, attempts, onError }, body),
  );
  await store.advance('1h');
  await locks.close();
  await Promise.all(schedules.map(({ stop }) => stop()));
  const run = { tick: hour(1), attempt: 1 };
  assert.deepEqual(
    told.sort((a, b) => a.name.localeCompare(b.name)),
    [
      { error: 'no rollback', name: 'own', ...run, final: false },
      { error: 'FAILED', name: 'returns', ...run, final: true },
      { error: 'CLOSED', name: 'throws', ...run, final: true },
    ],
  );
});

test('a body that returns after close is interrupted only if it has asked for its signal', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, other] = [client(), client()];
  const closing = deferred();
  const collection = new MongoClient('mongodb://127.0.0.1').db('unused').collection('unused');
  const bodies = {
    early: ({ signal }) => closing.promise.then(() => signal.aborted),
    late: (lease) => closing.promise.then(() => lease.signal.aborted),
    never: (lease) => closing.promise.then(() => fenced(lease, collection) && lease.isHeld),
  };
  const calls = Object.entries(bodies).map(([name, body]) => locks.once(name, DAILY, body));
  await store.advance(0);
  const closed = locks.close();
  await store.advance(0);
  closing.resolve();
  assert.deepEqual(await Promise.all(calls), Array(3).fill({ ran: true, value: true }));
  await closed;
  for (const name of Object.keys(bodies)) await other.once(name, DAILY, () => {});
  assert.deepEqual(await Promise.all(Object.keys(bodies).map((name) => outcomesOf(other, name))), [
    ['interrupted', 'succeeded'],
    ['interrupted', 'succeeded'],
    ['succeeded'],
  ]);
});

test('once fails if an interruption has used up its tick', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, other, options] = [client(), client(), { ...DAILY, attempts: 1 }];
  const call = locks.once('x', options, ({ signal }) => aborted(signal).then(() => 4));
  await store.advance(0);
  await Promise.all([assert.rejects(call, { code: 'FAILED', lock: 'x', value: 4 }), locks.close()]);
  assert.deepEqual(await other.once('x', options, assert.fail), { ran: false, reason: 'failed' });
});

test('a body that never began is never counted, wherever close finds its call', async (t) => {
  const { store, client } = inTestStore(t);
  const [other, options] = [client(), { ...DAILY, attempts: 1 }];
  for (let turns = 0; turns < 30; turns++) {
    const [locks, body] = [client(), t.mock.fn()];
    await locks.ping();
    const call = locks.once(`x${turns}`, options, body).catch(({ code }) => assert.equal(code, 'CLOSED'));
    for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
    await Promise.all([locks.close(), call, store.advance(0)]);
    await other.once(`x${turns}`, options, body);
    assert.equal(body.mock.callCount(), 1);
  }
});

test('retries come ever later, and onError learns which is the last', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, { told, onError }] = [client(), listener()];
  locks.schedule('x', { ...HOURLY, onError }, throwing(new Error('down')));
  await store.advance('119 min');
  const starts = (await locks.history('x')).map(({ startedAt }) => Math.round((startedAt - hour(1)) / 1000));
  assert.deepEqual(starts, [70, 10, 0]);
  const report = (attempt) => ({ error: 'down', name: 'x', tick: hour(1), attempt, final: attempt === 3 });
  assert.deepEqual(told, [1, 2, 3].map(report));
});

test('a call after every attempt has failed says so', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  for (const [name, options] of Object.entries({ cron: HOURLY, every: { every: '1h', attempts: 3 } })) {
    for (let run = 0; run < 3; run++) await assert.rejects(locks.once(name, options, throwing(new Error())));
    assert.deepEqual(await locks.once(name, options, assert.fail), { ran: false, reason: 'failed' });
    await store.advance('1h');
    assert.equal((await locks.once(name, options, (_, { attempt }) => attempt)).value, 1);
  }
});

test('a tick whose last run was never heard of again is reported by another process', async (t) => {
  const { store, client } = inTestStore(t);
  const [gone, { told, onError }] = [client(), listener()];
  gone.schedule('x', { ...HOURLY, attempts: 1, onError() {} }, hang);
  await store.advance('1h');
  client().schedule('x', { ...HOURLY, attempts: 1, onError }, () => {});
  await Promise.all([gone.close({ timeout: 0 }), store.advance('30 min')]);
  assert.deepEqual(told, [{ error: 'FAILED', name: 'x', tick: hour(1), attempt: 1, final: true }]);
});

test('ticks that a long run has covered are reported as missed', async (t) => {
  const { store, client } = inTestStore(t);
  const [{ told, onError }, finished] = [listener(), deferred()];
  client().schedule('x', { ...HOURLY, onError }, () => finished.promise);
  await store.advance('270 min');
  finished.resolve();
  await store.advance('1 min');
  assert.deepEqual(told.slice(1), [
    { error: 'FAILED', name: 'x', tick: hour(3), attempt: null, final: true },
  ]);
});

test('a run that outlasts its next tick is reported by its own process, once', async (t) => {
  const { store, client } = inTestStore(t);
  const [{ told, onError }, finished] = [listener(), deferred()];
  client().schedule('x', { cron: '@every 1m', onError }, () => finished.promise);
  await store.advance('119s');
  assert.deepEqual(told, []);
  await store.advance('30s');
  const tick = new Date(START.getTime() + 60_000);
  assert.deepEqual(told, [{ error: 'FAILED', name: 'x', tick, attempt: 1, final: true }]);
  finished.resolve();
  await store.advance('5 min');
  assert.equal(told.length, 1);
});

test('an outage and an election have no tick', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, { told, onError }] = [client(), listener()];
  const election = locks.elect('leader', { onError }, throwing(new Error('down')));
  await store.advance(0);
  await election.stop();
  store.outage(true);
  locks.schedule('x', { ...HOURLY, onError }, assert.fail);
  await store.advance(0);
  const none = { tick: null, attempt: null, final: false };
  assert.deepEqual(told, [
    { error: 'down', name: 'leader', ...none },
    { error: 'UNAVAILABLE', name: 'x', ...none },
  ]);
});

test('the default warning names the tick and the attempt, keeps the causes and masks secrets', async (t) => {
  const { store, client } = inTestStore(t);
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  const error = new Error('no report', { cause: new Error('http://svc:hunter2@host/ is down') });
  client().schedule('x', { ...HOURLY, attempts: 2 }, throwing(error));
  await store.advance('90 min');
  const [first, last, ...rest] = mock.calls.map(({ arguments: [message] }) => message);
  const start = '^the schedule "x" had an error in attempt';
  assert.match(
    first,
    RegExp(`${start} 1 at the tick 2030-01-01T01:00:00.000Z: no report: http://.*host/ is down`),
  );
  assert.match(
    last,
    RegExp(`${start} 2 at the tick 2030-01-01T01:00:00.000Z, which will not be tried again: no`),
  );
  assert.doesNotMatch(first, /hunter2/);
  assert.deepEqual(rest, []);
});

test('the history keeps the causes of an error, and none of its secrets', async (t) => {
  const locks = inTestStore(t).client();
  async function stored(error) {
    await assert.rejects(locks.withLock('x', { history: true }, throwing(error)));
    return (await locks.history('x'))[0].error;
  }
  const circle = new Error('round');
  circle.cause = new Error('and about', { cause: circle });
  const refusals = [1, 2, 3, 4, 5].map((port) => new Error(`refused ${port}`));
  for (const [error, message] of [
    [new Error('a', { cause: new Error('b', { cause: 'c' }) }), 'a: b: c'],
    [
      new Error('failed: why', { cause: new Error('why', { cause: { code: 7 } }) }),
      'failed: why: { code: 7 }',
    ],
    [circle, 'round: and about'],
    [new AggregateError([new Error('a', { cause: 'b' }), 'c'], 'both'), 'both: [a: b; c]'],
    [
      new TypeError('fetch failed', { cause: new AggregateError(refusals) }),
      'fetch failed: AggregateError: [refused 1; refused 2; refused 3; and 2 more]',
    ],
    [
      new Error('a', { cause: new Proxy({}, { get: () => assert.fail() }) }),
      'a: an error that could not be read',
    ],
  ]) {
    assert.equal(await stored(error), message);
  }

  const url = 'http://svc:hunter2@host/?token=hunter2';
  for (const message of [
    `${url} and Bearer hunter2`,
    `${'x '.repeat(503)}${url}`,
    `http://svc:hunter2${'2'.repeat(5000)}@host/`,
    `http://svc:hunter2${'2'.repeat(5_000_000)}@host/`,
  ]) {
    assert.doesNotMatch(await stored(new Error('failed', { cause: new Error(message) })), /hunter/);
  }
});

test('every has ticks: two offset timers, a late retry and a schedule each run one job a period', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  const [called, scheduled] = [[], []];
  locks.schedule('scheduled', { every: '1h' }, (_, { tick }) => scheduled.push(tick));
  for (let call = 0; call < 6; call++) {
    await locks.once('called', { every: '1h' }, (_, { tick }) => called.push(tick));
    await store.advance(call % 2 ? '25 min' : '35 min');
  }
  assert.deepEqual([called, scheduled], [[0, 1, 2].map(hour), [1, 2, 3].map(hour)]);

  await assert.rejects(locks.once('nightly', DAILY, throwing(new Error())));
  await store.advance('14h');
  assert.equal((await locks.once('nightly', DAILY, (_, { attempt }) => attempt)).value, 2);
  await store.advance('7h');
  assert.deepEqual((await locks.once('nightly', DAILY, (_, run) => run)).value, {
    tick: hour(24),
    attempt: 1,
  });
});

test('jobs take no default maxHold, and any call can opt out of it', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, endless] = ['1 min', 'forever'].map((maxHold) => client({ defaults: { maxHold } }));
  const [leases, finished] = [[], deferred()];
  const body = (lease) => leases.push(lease) && finished.promise;
  locks.schedule('scheduled', HOURLY, body);
  await store.advance('1h');
  const calls = Promise.allSettled([
    locks.once('once', DAILY, body),
    locks.withLock('forever', { maxHold: 'forever' }, body),
    locks.withLock('infinity', { maxHold: Infinity }, body),
    endless.withLock('endless', body),
    locks.withLock('request', body),
    locks.once('limited', { ...DAILY, maxHold: '2 min' }, body),
  ]);
  await store.advance('5 min');
  const lost = leases.filter(({ isHeld }) => !isHeld).map(({ name }) => name);
  assert.deepEqual([leases.length, lost.sort()], [7, ['limited', 'request']]);
  finished.resolve();
  await calls;
});

test('a second schedule with one name and another timetable throws, until the first is stopped', async (t) => {
  const { store, client } = inTestStore(t);
  const [locks, { told, onError }, body] = [client(), listener(), t.mock.fn()];
  const start = (options, on = locks) => on.schedule('x', { ...options, onError }, body);
  const first = [start({ every: '2h' }), start({ cron: '@every 2h', attempts: 1 })];
  for (const isConnected of [false, true]) {
    if (isConnected) await store.advance(0);
    assert.throws(() => start({ every: '1h' }), refused(/"x"/));
  }
  const elsewhere = createLocks('memory://');
  start(HOURLY, elsewhere);
  await elsewhere.close();

  for (const { stop } of first) stop();
  start({ every: '3h' }).stop();
  start({ every: '1h' });
  await store.advance('3h');
  assert.deepEqual([told, body.mock.callCount()], [[], 3]);
});

test('the named export and the default client have the same schedules', async () => {
  const main = async ({ close, connect, report, schedule }) => {
    const attempt = (start, every) => {
      try {
        start('x', { every }, () => {});
        report('started');
      } catch ({ code }) {
        report(code);
      }
    };
    const connecting = connect();
    attempt(schedule, '1h');
    attempt(schedule, '2h');
    const locks = await connecting;
    attempt(locks.schedule.bind(locks), '2h');
    await close();
    const next = await connect();
    attempt(next.schedule.bind(next), '2h');
    attempt(schedule, '1h');
    await close();
  };
  const [ok, no] = ['started', 'INVALID_ARGUMENT'];
  const reports = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://x' } });
  assert.deepEqual(reports, [ok, no, no, ok, no]);
});

test('list leaves out a job that is only remembered', async (t) => {
  const locks = inTestStore(t).client();
  await locks.once('done', { remember: '1h' }, () => {});
  const names = [];
  await locks.withLock('held', async () => {
    for await (const { name } of locks.list()) names.push(name);
  });
  assert.deepEqual(names, ['held']);
});
