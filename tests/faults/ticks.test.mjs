// A tick survives graceful stops, and the history says how each run really ended.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { spawnChild, standalone, until } from '../rig/index.mjs';
import { connectPatiently, isConfirmation, isWrite, LONG, savesHistory, scene } from './scene.mjs';

const RUNNER = fileURLToPath(new URL('runner.mjs', import.meta.url));
const PERIOD = 3650 * 86_400_000;

/** The tick and the lease outlast every test, so nothing is mended by an expiry or by the next tick. */
const RARELY = { every: PERIOD, ttl: LONG };

const server = await standalone();
after(() => server.stop());

async function startRunner(t, uri, call, options) {
  const runner = spawnChild(process.execPath, [RUNNER, uri, call, JSON.stringify(options)]);
  t.after(() => runner.kill());
  await runner.next({ ready: true });
  return runner;
}

/** A new name waits for its first tick. Here the latest tick is expected already, so a schedule takes it at once. */
function makeDue(documents) {
  const [nextTick, purgeAt] = [new Date(Date.now() - (Date.now() % PERIOD)), new Date(Date.now() + PERIOD)];
  return documents.insertOne({ _id: { history: 'x' }, v: 1, revision: 'a', nextTick, purgeAt });
}

async function runsOf(locks) {
  return (await locks.history('x')).map(({ attempt, outcome }) => `${attempt} ${outcome}`).reverse();
}

describe('a process whose release lands, and none of its writes to the history', {
  concurrency: true,
}, () => {
  const ENDINGS = {
    succeeded: (runner) => runner.send('succeed'),
    failed: (runner) => runner.send('fail'),
    interrupted: (runner) => runner.process.kill('SIGTERM'),
  };
  const dropHistory = (link) => link.delayRequests(3_600_000, savesHistory);

  async function endAs(outcome, runner, locks) {
    ENDINGS[outcome](runner);
    assert.equal((await runner.exit()).code, 0);
    assert.deepEqual((await locks.inspect('x')).holders, []);
    assert.deepEqual(await runsOf(locks), [`1 ${outcome}`]);
    const [run] = await locks.history('x');
    assert.ok(run.finishedAt >= run.startedAt);
    if (outcome === 'failed') assert.match(run.error, /the disk is full/);
  }

  for (const [outcome, sequel] of [
    ['succeeded', []],
    ['failed', ['2 succeeded']],
    ['interrupted', ['1 succeeded']],
  ]) {
    test(`leaves an attempt at a tick as ${outcome}`, async (t) => {
      const { b, link, database } = await scene(t, server);
      const runner = await startRunner(t, link.uri(database), 'once', RARELY);
      // The body does not start before its attempt is counted, so that one write has to get through.
      await runner.next({ began: true });
      dropHistory(link);
      await endAs(outcome, runner, b);

      await b.once('x', RARELY, () => {});
      assert.deepEqual(await runsOf(b), [`1 ${outcome}`, ...sequel]);
    });

    test(`leaves a run without a tick as ${outcome}`, async (t) => {
      const { b, link, database } = await scene(t, server);
      dropHistory(link);
      const runner = await startRunner(t, link.uri(database), 'withLock', { ttl: LONG, history: true });
      await runner.next({ began: true });
      await endAs(outcome, runner, b);

      await b.withLock('x', { history: true }, () => {});
      assert.deepEqual(await runsOf(b), [`1 ${outcome}`, '1 succeeded']);
    });
  }
});

test('a process that exits as soon as its close has timed out leaves its run as interrupted', async (t) => {
  const { b, link, database, documents } = await scene(t, server);
  await makeDue(documents);
  const runner = await startRunner(t, link.uri(database), 'schedule', { ...RARELY, isDeaf: true });
  await runner.next({ began: true });
  // As when another process starts its schedule. The runner then has to read the history again before it can write.
  await documents.updateOne({ _id: { history: 'x' } }, { $set: { revision: 'b' } });
  link.delayReplies(20);
  runner.process.kill('SIGTERM');
  await runner.exit();
  assert.deepEqual(await runsOf(b), ['1 interrupted']);
});

test('a success that a late release brings while the next attempt is being counted is not repeated', async (t) => {
  const { a, b, link, documents } = await scene(t, server);
  const [tick, until] = [new Date(Date.now() - (Date.now() % PERIOD)), new Date(Date.now() + PERIOD)];
  const run = { tick, attempt: 1, holder: 'cut off', token: 1, startedAt: tick };
  const history = { runs: { 1: { ...run, outcome: 'running' } }, progress: { tick, attempts: 1 } };
  await documents.insertOne({ _id: { history: 'x' }, v: 1, revision: 'a', purgeAt: until, ...history });

  const counting = link.holdNext(savesHistory);
  const call = a.once('x', RARELY, () => 'again');
  const { land } = await counting;
  await documents.updateOne(
    { _id: 'x' },
    { $set: { unrecorded: [{ ...run, finishedAt: new Date(), until }] } },
  );
  assert.deepEqual(await runsOf(b), ['1 succeeded']);
  await land();
  assert.deepEqual(await call, { ran: false, reason: 'done' });
});

test('25 runs a second on a semaphore cost at most 4 commands each, and none shows as died', async (t) => {
  const { b, link, database } = await scene(t, server);
  const clients = await Promise.all([1, 2, 3].map(() => connectPatiently(link.uri(database))));
  t.after(() => Promise.all(clients.map((client) => client.close())));
  await Promise.all(clients.map((client) => client.withLock('warm', () => {})));
  // A round trip that is long enough for the clients' writes to cross.
  link.delayRequests(10);
  link.delayReplies(10);
  link.takeCommands();

  const seen = new Set();
  let hasEnded = false;
  const reading = until(async () => {
    const runs = await b.history('x');
    for (const { outcome } of runs) seen.add(outcome);
    return seen.has('died') || (hasEnded && runs.every(({ outcome }) => outcome === 'succeeded'));
  });
  const calls = Array.from({ length: 75 }, async (_, index) => {
    await pause(index * 40);
    await clients[index % 3].withLock('x', { limit: 100, history: true }, () => pause(50));
  });
  await Promise.all(calls);
  hasEnded = true;
  await reading;

  assert.ok(!seen.has('died'));
  assert.deepEqual(await runsOf(b), Array(20).fill('1 succeeded'));
  // Each client also confirms its releases, up to four times a second.
  const { length } = link.commands.filter((command) => !isConfirmation(command));
  assert.ok(length <= 4 * calls.length, `${length} commands for ${calls.length} calls`);
});

describe('a client that closes while it starts the only attempt at a tick', { concurrency: 4 }, () => {
  const JOB = { ...RARELY, attempts: 1 };
  const STEPS = {
    'reads the history': ({ name }) => name === 'aggregate',
    'takes the lock': (command) => isWrite(command) && !savesHistory(command),
    'counts the attempt': savesHistory,
  };
  /** Each keeps a part of the next matching exchange back, and gives the function that lets it go. */
  const HOLDS = {
    request: async (link, match) => (await link.holdNext(match)).land,
    async reply(link, match) {
      await link.duplicateNext(match);
      link.freeze();
      return () => link.heal();
    },
  };
  const CALLS = {
    schedule: (locks, body) => void locks.schedule('x', JOB, body),
    once: (locks, body) => locks.once('x', JOB, body).catch((error) => assert.equal(error.code, 'CLOSED')),
  };

  async function closeAt(t, { call, match, hold, grace }) {
    const { a, b, link, documents } = await scene(t, server);
    await makeDue(documents);
    let finished = 0;
    const body = ({ signal }) => {
      signal.throwIfAborted();
      finished++;
    };
    const held = hold(link, match);
    const called = call(a, body);
    const letGo = await held;
    const closed = a.close({ grace });
    await assert.rejects(a.tryAcquire('other'), { code: 'CLOSED' });
    await letGo();
    await Promise.all([called, closed]);

    await b.once('x', { ...JOB, wait: '20s' }, body);
    assert.equal(finished, 1);
    assert.match(`${await runsOf(b)}`, /^(1 interrupted,)?1 succeeded$/);
  }

  for (const [method, call] of Object.entries(CALLS)) {
    for (const [step, match] of Object.entries(STEPS)) {
      for (const [part, hold] of Object.entries(HOLDS)) {
        test(`loses no tick when ${method} ${step}, and the ${part} is on its way`, async (t) => {
          for (const grace of [undefined, '1 min']) await closeAt(t, { call, match, hold, grace });
        });
      }
    }
  }
});

test('a rolling deploy that stops the runner five times ends in one success', async (t) => {
  const { b, uri, documents } = await scene(t, server);
  await makeDue(documents);
  const everyone = [];
  // A retry that waited for its delay would not come within the test.
  const start = async () =>
    everyone.push(await startRunner(t, uri, 'schedule', { ...RARELY, retryDelay: '1h' }));
  await Promise.all(Array.from({ length: 5 }, start));

  const stopped = new Set();
  const findRunner = () => everyone.find((pod) => !stopped.has(pod) && pod.events.some(({ began }) => began));
  while (stopped.size < 5) {
    const runner = await until(findRunner, { what: `a runner after ${stopped.size} stops` });
    stopped.add(runner);
    assert.equal((await runner.kill('SIGTERM')).code, 0);
    await start();
  }
  (await until(findRunner)).send('succeed');

  await until(async () => (await runsOf(b)).includes('1 succeeded'));
  assert.deepEqual(await runsOf(b), [...Array(5).fill('1 interrupted'), '1 succeeded']);
  const events = everyone.flatMap((pod) => pod.events.filter(({ ready }) => !ready));
  assert.deepEqual(events, Array(6).fill({ began: true, attempt: 1 }));
});
