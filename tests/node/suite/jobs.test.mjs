// Schedules and histories, as JavaScript sees them.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { proxy, standalone, until } from '../../rig/index.mjs';
import { aborted, blockEventLoop, program, refused, reportsOf, throwing, twoClients } from './support.mjs';

const RARELY = { cron: '@every 3650 days' };
const OFTEN = { cron: '@every 100ms' };

test('a body gets its tick and attempt, and the history gets whatever it throws', async (t) => {
  const [a, b] = await twoClients(t);
  const unreadable = new Proxy({}, { get: () => assert.fail() });
  const thrown = [new Error(`${'x'.repeat(1023)}😀`), 'text', { code: 7 }, undefined, unreadable];
  for (const error of thrown) {
    const call = a.once('x', { ...RARELY, attempts: 6 }, throwing(error));
    assert.ok(await call.catch((caught) => caught === error));
  }
  const { value } = await b.once('x', { ...RARELY, attempts: 6 }, (_, attempt) => attempt);
  assert.deepEqual([value.attempt, value.tick.getTime() % (3650 * 86_400_000)], [6, 0]);

  const [last, ...failed] = await a.history('x');
  const { token, startedAt, finishedAt } = last;
  assert.deepEqual(last, {
    ...value,
    holder: 'b',
    token,
    startedAt,
    finishedAt,
    outcome: 'succeeded',
    error: null,
    exitCode: null,
    output: null,
  });
  assert.ok(startedAt instanceof Date && finishedAt >= startedAt);
  const messages = ['x'.repeat(1023), 'text', '{ code: 7 }', 'undefined', 'an error that could not be read'];
  assert.deepEqual(failed.map(({ error }) => error).reverse(), messages);
  assert.deepEqual(await a.history('x', { limit: 1 }), [last]);
});

test('a call without ticks keeps a history only if asked, and its body gets only the lease', async (t) => {
  const [a] = await twoClients(t);
  const count = (...args) => args.length;
  assert.equal((await a.once('x', { remember: '1h' }, count)).value, 1);
  assert.deepEqual(await a.history('x'), []);
  assert.equal((await a.once('x', { remember: '1h', force: true, history: true }, count)).value, 1);
  await a.withLock(['x', 'y', 'x'], { history: true }, count);
  await Promise.all(
    Array.from({ length: 10 }, () => a.withLock('z', { history: true, shared: true }, count)),
  );
  const lengths = await Promise.all([...'xyz'].map(async (name) => (await a.history(name)).length));
  assert.deepEqual(lengths, [2, 1, 10]);
});

test('bad options are named', async (t) => {
  const [a] = await twoClients(t);
  for (const [options, message] of [
    [{ cron: '0 25 * * *' }, /^cron "0 25 \* \* \*": the hour/],
    [{ cron: '0 0 30 2 *' }, /never fires/],
    [{ cron: 5 }, /^cron must be a string/],
    [{ ...RARELY, timeZone: 'Paris' }, /^timeZone "Paris" is unknown/],
    [{ ...RARELY, attempts: 0 }, /^attempts must be 1 to 1000/],
    [{ ...RARELY, ttl: '1ms' }, /^ttl must be at least/],
    [{ ...RARELY, reentrant: true }, /reentrant/],
    [{}, /cron/],
  ]) {
    await assert.rejects(a.once('x', options, assert.fail), refused(message));
    assert.throws(() => a.schedule('x', options, assert.fail), refused(message));
  }
  await assert.rejects(a.once('x', { ...RARELY, every: '1h' }, assert.fail), refused(/cannot be used with/));
  await assert.rejects(a.once('x', { share: true }, assert.fail), refused(/remember/));
  await assert.rejects(
    a.once('x', { remember: '1h', timeZone: 'UTC' }, assert.fail),
    refused(/^timeZone needs/),
  );
  await assert.rejects(a.acquire('x', { history: true }), refused(/body/));
});

test('stop waits for the run under way, but not inside it; close signals it', async (t) => {
  const [a, b] = await twoClients(t);
  let finish;
  const slow = a.schedule('slow', OFTEN, () => new Promise((resolve) => (finish = resolve)));
  await until(() => finish);
  const stopped = slow.stop().then(() => a.history('slow'));
  await b.inspect('slow');
  finish();
  assert.deepEqual(
    (await stopped).map(({ outcome }) => outcome),
    ['succeeded'],
  );

  const { stop } = a.schedule('own', OFTEN, () => stop());
  await until(async () => (await a.history('own'))[0]?.outcome === 'succeeded');
  await stop();

  const errors = [];
  const body = async ({ signal }) => Promise.reject(await aborted(signal));
  const closed = b.schedule('closed', { ...OFTEN, onError: (error) => errors.push(error.code) }, body);
  await until(
    async () => (await a.inspect('closed')).holders.length > 0 && (await a.history('closed')).length > 0,
  );
  await b.close();
  await closed.stop();
  assert.deepEqual([errors, (await a.history('closed'))[0].outcome], [[], 'interrupted']);
});

test('a blocked event loop takes no tick, so a stop during the block starts nothing', async (t) => {
  const [a] = await twoClients(t);
  let runs = 0;
  const { stop } = a.schedule('x', { cron: '@every 2s', catchUp: 'forever' }, () => void runs++);
  await until(async () => (await a.inspect('x')).last);
  await a.history('x');
  const before = runs;
  blockEventLoop(2200);
  await stop();
  assert.deepEqual([runs, (await a.history('x')).length], [before, before]);
});

test('bodies that stop each other’s schedules do not wait for each other', async (t) => {
  const [a] = await twoClients(t);
  let inside = 0;
  const stopAll = () => Promise.all(schedules.map(({ stop }) => stop()));
  const body = () => ++inside && until(() => inside === 2).then(stopAll);
  const schedules = ['x', 'y'].map((name) => a.schedule(name, OFTEN, body));
  await until(async () => (await a.history('x'))[0]?.outcome === 'succeeded');
});

test('a body that hangs past maxHold is lost in the history while it still hangs', async (t) => {
  const [a] = await twoClients(t);
  const isLost = async () => (await a.history('x'))[0]?.outcome === 'lost';
  await assert.rejects(
    a.once('x', { ...RARELY, maxHold: '300ms' }, () => until(isLost)),
    { code: 'LOST' },
  );
});

test('a schedule keeps Node alive until it stops, and its errors become warnings', async () => {
  const main = ({ schedule, report }) => {
    const stopping = new AbortController();
    process.on('warning', ({ name, message }) => report([name, message]));
    const options = { cron: '@every 1s', retryDelay: 0, signal: stopping.signal };
    schedule('x', options, (_, { attempt }) =>
      attempt === 1 ? Promise.reject(new Error('no paper')) : stopping.abort(),
    );
  };
  const reports = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' }, flags: ['--no-warnings'] });
  assert.equal(reports[0][0], 'MongoLockedWarning');
  assert.match(reports[0][1], /^the schedule "x" had an error in attempt 1 at the tick \S+Z: no paper$/);
});

test('a schedule rides out an outage, at its start too', async (t) => {
  const server = await standalone();
  const link = await proxy(server);
  t.after(() => link.stop().then(() => server.stop()));
  link.cut();
  const main = async ({ connect, schedule, input, report }) => {
    await connect(input, { timeout: '1s' }).catch(() => {});
    schedule('x', { cron: '@every 200ms', onError: ({ code }) => report({ code }) }, () =>
      report({ at: Date.now() }),
    );
  };
  const child = program(main, { input: link.uri('outage') });
  t.after(() => child.kill());
  for (let outage = 0; outage < 2; outage++) {
    await child.next({ code: 'UNAVAILABLE' });
    const healedAt = Date.now();
    link.heal();
    await child.next(({ at }) => at > healedAt);
    link.cut();
  }
});
