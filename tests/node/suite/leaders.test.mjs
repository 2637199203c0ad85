// What JavaScript adds to elections, watches and closing. The contract suite has the rest.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../../rig/index.mjs';
import { aborted, reportsOf, twoClients } from './support.mjs';

test('a leader that throws because it is stopped has had no error', async (t) => {
  const [a, b] = await twoClients(t);
  const errors = [];
  const stand = (locks, signal) =>
    locks.elect('x', { signal, onError: (error) => errors.push(error) }, ({ signal }) =>
      sleep(2 ** 30, null, { signal }),
    );
  const first = stand(a);
  await until(() => first.isLeader);
  const stopping = new AbortController();
  const second = stand(b, stopping.signal);
  const { stop } = first;
  await stop();
  await until(() => second.isLeader);
  stopping.abort();
  await second.stop();
  assert.deepEqual(
    [first.isLeader, second.isLeader, errors, await a.getLockStatus('x')],
    [false, false, [], 'available'],
  );
});

test('elect throws a bad argument at once, reports a failure, and can be stopped by its body', async (t) => {
  const [a] = await twoClients(t);
  for (const args of [
    ['', () => {}],
    ['x'],
    ['x', { wait: 0 }, () => {}],
    ['x', { ttl: 'soon' }, () => {}],
  ]) {
    assert.throws(() => a.elect(...args), { code: 'INVALID_ARGUMENT' });
  }
  const events = [];
  const election = a.elect('x', { onError: (error) => events.push(error) }, async () => {
    if (events.length === 0) throw 'failure';
    await election.stop();
    events.push('stopped');
  });
  await until(() => events.length === 2);
  await election.stop();
  assert.deepEqual(events, ['failure', 'stopped']);
});

test('a watch ends with its signal', async (t) => {
  const [a, b] = await twoClients(t);
  const controller = new AbortController();
  const states = a.watch('x', { signal: controller.signal })[Symbol.asyncIterator]();
  assert.deepEqual((await states.next()).value.holders, []);
  await b.acquireLock('x', '1h', 'job');
  assert.ok((await states.next()).value.holders[0].expiresAt instanceof Date);
  const pending = states.next();
  controller.abort('enough');
  await assert.rejects(pending, (reason) => reason === 'enough');
  await assert.rejects(a.watch('')[Symbol.asyncIterator]().next(), { code: 'INVALID_ARGUMENT' });
});

test('a body that is under way can take locks during the grace, and nothing else can', async (t) => {
  const [a] = await twoClients(t);
  const [started, resumed] = [new AbortController(), new AbortController()];
  const call = a.withLock('x', async ({ signal }) => {
    started.abort();
    await aborted(resumed.signal);
    return [await a.withLock('y', () => 'inner'), await a.acquireLock('z', '1s', 1), signal.aborted];
  });
  await aborted(started.signal);
  const closed = a.close({ grace: '1h' });
  await assert.rejects(a.tryAcquire('y'), { code: 'CLOSED' });
  resumed.abort();
  assert.deepEqual(await call, ['inner', true, false]);
  await closed;
});

test('close refuses bad options without closing', async (t) => {
  const [a, b] = await twoClients(t);
  for (const options of [{ grace: 'a while' }, { timeout: -1 }, { timeot: 5 }, '20s', 20_000]) {
    await assert.rejects(a.close(options), { code: 'INVALID_ARGUMENT' });
  }
  const lease = await a.acquire('x');
  await a.close({ release: true });
  assert.deepEqual([(await aborted(lease.signal)).code, await b.getLockStatus('x')], ['CLOSED', 'available']);
});

test('after the timeout of close, a hung body does not keep Node alive', async () => {
  const reports = await reportsOf(async ({ close, connect, elect, report, watch, withLock }) => {
    await connect('memory://');
    const hang = () => new Promise(() => {});
    const lease = await new Promise((resolve) => withLock('x', (held) => hang(resolve(held))));
    elect('y', hang);
    for await (const { holders } of watch('y')) if (holders.length > 0) break;
    const hanging = close();
    await close({ timeout: 100 });
    await hanging;
    report({ isHeld: lease.isHeld });
  });
  assert.deepEqual(reports, [{ isHeld: false }]);
});

test('a second close ends the grace of the first, and a stop that waits for a hung leader', async (t) => {
  const [a] = await twoClients(t);
  const lease = await a.acquire('x');
  const election = a.elect('y', () => new Promise(() => {}));
  await until(() => election.isLeader);
  await Promise.all([election.stop(), a.close({ grace: '1h' }), a.close({ timeout: '100ms' })]);
  assert.deepEqual([lease.isHeld, election.isLeader], [false, false]);
});

test('a leader that stops another waits for it, even if that one stops the first', async (t) => {
  const [a] = await twoClients(t);
  const events = [];
  const first = a.elect('x', async () => {
    await until(() => second.isLeader);
    await second.stop();
    events.push('first ends');
  });
  const second = a.elect('y', async ({ signal }) => {
    events.push((await aborted(signal)).message);
    await first.stop();
    events.push('second ends');
  });
  await until(() => events.length === 3);
  assert.deepEqual(events, ['lock "y": this process is giving up the lock', 'second ends', 'first ends']);
});

test('the named exports stay on the default client during its grace', async () => {
  const reports = await reportsOf(async ({ close, connect, report, tryAcquire, withLock }) => {
    const [, rival] = [await connect('memory://one'), await connect('memory://one')];
    await rival.acquireLock('x', '1h', 'rival');
    await rival.close();
    await connect('memory://other');
    await withLock('outer', async () => {
      await close({ grace: '1h' });
      report({ inner: await tryAcquire('x') });
    });
  });
  assert.deepEqual(reports, [{ inner: null }]);
});

test('while the default client cannot connect, signals, stop and close still act', async (t) => {
  const silent = createServer(() => {}).listen(0, '127.0.0.1');
  await once(silent, 'listening');
  t.after(() => silent.close());
  const main = async ({ acquireLock, close, connect, elect, input, report, schedule, watch }) => {
    connect(input, { timeout: '1h' });
    const signal = AbortSignal.timeout(10);
    const calls = [acquireLock('x', '1h', 1, { signal }), watch('x', { signal }).next()];
    report({ aborts: await Promise.all(calls.map((call) => call.catch(({ name }) => name))) });
    await elect('x', () => {}).stop();
    schedule('x', { cron: '@daily' }, () => {});
    await close({ timeout: '1s' });
    process.exit();
  };
  const input = `mongodb://127.0.0.1:${silent.address().port}`;
  assert.deepEqual(await reportsOf(main, { input }), [{ aborts: ['TimeoutError', 'TimeoutError'] }]);
});

test('close ends an election and a schedule that have not yet connected', async () => {
  const reports = await reportsOf(async ({ close, elect, report, schedule }) => {
    // Without a URI, every attempt to connect fails.
    await Promise.all([
      new Promise((onError) => elect('x', { onError }, () => {})),
      new Promise((onError) => schedule('x', { cron: '@daily', onError }, () => {})),
    ]);
    await close();
    report({ closed: true });
  });
  assert.deepEqual(reports, [{ closed: true }]);
});
