// The released build and the current one share locks, as they do during a rolling deploy.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'mongo-locked';
import { findReleased } from '../../scripts/released.mjs';
import { commandLine, PROGRAMS } from '../cli/cli.mjs';
import { PLACES, queueUp } from '../faults/queue.mjs';
import { replicaSet, standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { startWorkers } from '../workers/index.mjs';

const LONG = 3_600_000;
const name = 'lock';

const release = await findReleased();
const released = { label: 'released', node: { module: release.module }, program: [release.program] };
const current = { label: 'current', node: 'Node', program: PROGRAMS.binary };

const start = (t, uri, builds) =>
  startWorkers(
    t,
    uri,
    builds.map(({ node }) => node),
  );

const pids = (list) => list.map(({ pid }) => pid);
const holders = async (worker) => (await worker.call('inspect', { name })).holders;
const queued = (worker) =>
  until(async () => pids((await worker.call('inspect', { name })).waiters).includes(worker.pid));
const isBusy = (worker, options) =>
  assert.rejects(worker.call('acquire', { name, wait: 0, ...options }), { code: 'BUSY' });

/** Has `waiter` ask for the lock, and returns once the server has it in the queue. */
async function enqueue(waiter, options) {
  const grant = waiter.call('acquire', { name, ...options });
  // Some are still waiting when their test ends.
  grant.catch(() => {});
  await queued(waiter);
  return { grant };
}

/**
 * Has four callers in each worker take turns. Gives the turns in the order in which they began, each with how
 * many were then inside. All queue behind a holder first, so no process is done before another has begun.
 */
async function crowd(workers, { turns, ...options }, weights = new Map()) {
  const log = join(temporaryDirectory(), 'log');
  const [gate] = workers;
  await gate.call('acquire', { name });
  const done = Promise.all(
    workers.map((one) =>
      one.call('crowd', { name, callers: 4, turns, log, weight: weights.get(one.pid), ...options }),
    ),
  );
  await Promise.all([done, Promise.all(workers.map(queued)).then(() => gate.call('release', { name }))]);

  let inside = 0;
  const begun = [];
  for (const [, sign, token, pid] of readFileSync(log, 'utf8').matchAll(/([+-])(\d+) (\d+)/g)) {
    inside += (sign === '+' ? 1 : -1) * (weights.get(Number(pid)) ?? 1);
    if (sign === '+') begun.push({ token: Number(token), pid: Number(pid), inside });
  }
  assert.equal(begun.length, workers.length * 4 * turns);
  assert.equal(new Set(begun.map(({ token }) => token)).size, begun.length);
  return begun;
}

/** `value` with only the fields that `model` has, since a later build may report more. */
function cutTo(model, value) {
  if (Array.isArray(value)) return value.map((item, index) => cutTo(model?.[index], item));
  if (!model || !value || typeof value !== 'object') return value;
  return Object.fromEntries(Object.keys(model).map((key) => [key, cutTo(model[key], value[key])]));
}

/** Compares two readings, apart from the times that a renewal or the reading itself moves. */
function assertSameReading(byReleased, byCurrent) {
  const steady = (reading) =>
    JSON.parse(JSON.stringify(reading), (key, value) =>
      ['now', 'renewedAt', 'expiresAt'].includes(key) ? typeof value : value,
    );
  assert.deepEqual(cutTo(byReleased, steady(byCurrent)), steady(byReleased));
}

const servers = { standalone: await standalone(), 'replica set': await replicaSet({ members: 3 }) };
after(() => Promise.all(Object.values(servers).map((server) => server.stop())));

test('the two builds differ, in the addon and in the command line', async (t) => {
  const uri = servers.standalone.uri();
  const workers = await start(t, uri, [released, current]);
  await workers[0].call('acquire', { name });
  // The release does not report a lease's `limit`.
  for (const [index, build] of [released, current].entries()) {
    const status = await commandLine(t, uri, build.program).inspect(name);
    for (const [holder] of [await holders(workers[index]), status.holders]) {
      assert.equal('limit' in holder, build === current);
    }
  }
});

for (const [topology, server] of Object.entries(servers)) {
  describe(`a rolling deploy on a ${topology}`, { concurrency: 4, timeout: 180_000 }, () => {
    test('a hot mutex has one holder at a time, and rising tokens', async (t) => {
      const workers = await start(t, server.uri(), [released, current, released, current]);
      const turns = await crowd(workers, { turns: 15 });
      const isReleased = ({ pid }) => pid === workers[0].pid || pid === workers[2].pid;
      const handOffs = new Set();
      for (const [index, turn] of turns.entries()) {
        assert.equal(turn.inside, 1, `turn ${index} overlaps another`);
        if (index === 0) continue;
        assert.ok(turn.token > turns[index - 1].token, `the token fell at turn ${index}`);
        if (isReleased(turn) !== isReleased(turns[index - 1])) handOffs.add(isReleased(turn));
      }
      assert.equal(handOffs.size, 2, 'the lock passed between the builds in both directions');
    });

    test('the release passes the tickets, keeps them, and holds alone', async (t) => {
      const uri = server.uri();
      const [[old], locks] = [await start(t, uri, [released]), await connect(uri)];
      t.after(() => locks.close());
      const first = await locks.acquire(name);
      const { turns } = await queueUp(t, uri, locks, PLACES + 3, name);
      const { grant } = await enqueue(old);
      assert.equal((await locks.inspect(name)).queued, 3);
      const cli = commandLine(t, uri, released.program);
      assert.match((await cli('list')).stderr, /: 1 lock in/);
      assert.equal((await cli('doctor')).code, 0);

      await first.release();
      const { token } = await grant;
      await until(async () => (await locks.inspect(name)).waiters.length === 3);
      assert.deepEqual(pids(await holders(old)), [old.pid]);
      await old.call('release', { name });
      assert.equal((await Promise.all(turns)).filter((other) => other > token).length, 3);
    });

    test('a hot semaphore stays within its limit', async (t) => {
      const workers = await start(t, server.uri(), [released, current]);
      const turns = await crowd(workers, { turns: 15, limit: 3 });
      assert.ok(turns.every(({ inside }) => inside <= 3));
    });

    test('weights never over-admit beside the release', async (t) => {
      const workers = await start(t, server.uri(), [released, current, released, current]);
      const weights = new Map(workers.map(({ pid }, index) => [pid, [undefined, 3, undefined, 5][index]]));
      const turns = await crowd(workers, { turns: 10, limit: 5 }, weights);
      assert.equal(Math.max(...turns.map(({ inside }) => inside)), 5);
    });

    test('the release waits behind a lease that travels, and revokes a weighted one whole', async (t) => {
      const uri = server.uri();
      const [old, one, other] = await start(t, uri, [released, current, current]);
      const { token } = await one.call('acquire', { name, limit: 3, weight: 3 });
      const { grant } = await enqueue(old, { limit: 3 });
      const handle = await one.call('detach', { name, ttl: LONG });
      assert.equal(await old.call('releaseLock', { name, owner: handle }), false);
      assert.equal((await other.call('resume', { handle })).token, token);
      assert.deepEqual(pids(await holders(old)), Array(3).fill(other.pid));

      assert.equal(await old.call('revokeNow', { name, token }), true);
      assert.equal((await grant).previous.token, token);
      assert.deepEqual(pids(await holders(one)), [old.pid]);
    });

    test('the lock passes back and forth, sooner than a waiter would renew', async (t) => {
      let [holder, waiter] = await start(t, server.uri(), [released, current]);
      let { token } = await holder.call('acquire', { name, ttl: LONG });
      const times = new Map([holder, waiter].map((worker) => [worker, []]));
      for (let turn = 0; turn < 10; turn++) {
        const { grant } = await enqueue(waiter, { ttl: LONG });
        await holder.call('release', { name });
        const freed = performance.now();
        const granted = await grant;
        times.get(waiter).push(performance.now() - freed);
        assert.ok(granted.token > token);
        assert.equal(granted.previous, null);
        [holder, waiter, token] = [waiter, holder, granted.token];
      }
      // A waiter that is never woken still finds its grant, when it renews after a third of 5 s.
      for (const five of times.values()) {
        assert.ok(five.sort((a, b) => a - b)[2] < 1000, `hand-offs took ${five.map(Math.round)} ms`);
      }
    });

    test('a tick that is done is done for both, and its documents are in nobody’s way', async (t) => {
      const [old, fresh] = await start(t, server.uri(), [released, current]);
      const [call, cron] = [{ callers: 1, work: 0 }, '@every 3650 days'];
      assert.deepEqual(await fresh.call('once', { ...call, name: 'a', cron }), ['ran']);
      assert.deepEqual(await old.call('once', { ...call, name: 'a', every: LONG }), ['done']);
      assert.deepEqual(await old.call('once', { ...call, name: 'b', every: LONG }), ['ran']);
      assert.deepEqual(await fresh.call('once', { ...call, name: 'b', cron }), ['done']);
      assert.deepEqual(await fresh.call('share', { ...call, name: 'b', remember: LONG }), [fresh.pid]);
      assert.deepEqual(
        (await old.call('list')).map((lock) => lock.name),
        ['a', 'b'],
      );
    });

    test('one of many callers of once runs the job', async (t) => {
      const workers = await start(t, server.uri(), [released, current]);
      for (let round = 0; round < 5; round++) {
        const job = { name: `job ${round}`, remember: LONG, wait: LONG, callers: 10, work: 50 };
        const outcomes = await Promise.all(workers.map((worker) => worker.call('once', job)));
        assert.deepEqual(outcomes.flat().sort(), [...Array(19).fill('done'), 'ran']);
      }
    });

    for (const [first, second] of [
      [released, current],
      [current, released],
    ]) {
      const [A, B] = [`the ${first.label} build`, `the ${second.label} one`];

      test(`${A} shares a semaphore and a shared lock with ${B}`, async (t) => {
        const [a, b, c] = await start(t, server.uri(), [first, second, second]);
        for (const [terms, ofThird] of [
          [{ limit: 2 }, { limit: 2 }],
          [{ shared: true }, {}],
        ]) {
          for (const worker of [a, b]) await worker.call('acquire', { name, wait: 0, ...terms });
          await isBusy(c, ofThird);
          const { grant } = await enqueue(c, ofThird);
          assert.deepEqual(pids(await holders(a)), pids([a, b]));
          await b.call('release', { name });
          assert.deepEqual(pids(await holders(a)), pids(terms.shared ? [a] : [a, c]));
          await a.call('release', { name });
          await grant;
          await isBusy(a, { shared: true });
          await c.call('release', { name });
        }
      });

      test(`${A} runs a job once, and ${B} sees it done until the mark is revoked`, async (t) => {
        const [a, b] = await start(t, server.uri(), [first, second]);
        const job = { name, remember: LONG, callers: 1, work: 0 };
        const running = a.call('once', { ...job, work: 500 });
        await a.child.next({ started: name });
        assert.deepEqual(await b.call('once', { ...job, wait: LONG }), ['done']);
        assert.deepEqual(await running, ['ran']);
        assert.deepEqual(await b.call('once', job), ['done']);

        const { last } = await b.call('inspect', { name });
        assert.equal(await b.call('revoke', { name, token: last.token }), true);
        assert.deepEqual(await a.call('once', job), ['ran']);
      });

      test(`${A} takes a fixed lease, and ${B} extends and releases it`, async (t) => {
        const [a, b] = await start(t, server.uri(), [first, second]);
        const lease = { name, owner: 'job', ttl: LONG };
        assert.equal(await a.call('acquireLock', lease), true);
        assert.equal(await b.call('getLockStatus', { name }), 'locked by job');
        for (const call of ['acquireLock', 'extendLock', 'releaseLock']) {
          assert.equal(await b.call(call, { ...lease, owner: 'stranger' }), false, call);
        }

        const [before] = await holders(a);
        assert.equal(await b.call('extendLock', { ...lease, ttl: 3 * LONG }), true);
        const [extended] = await holders(a);
        assert.equal(extended.token, before.token);
        assert.ok(Date.parse(extended.expiresAt) > Date.parse(before.expiresAt) + LONG);

        assert.equal(await b.call('releaseLock', lease), true);
        assert.equal(await a.call('getLockStatus', { name }), 'available');
        assert.equal(await a.call('releaseLock', lease), false);
      });

      test(`${A} renews past its TTL and is killed, and ${B} is told`, async (t) => {
        const [victim, next] = await start(t, server.uri(), [first, second]);
        const ttl = 3000;
        const { token } = await victim.call('acquire', { name, ttl, holder: 'victim' });
        const { grant } = await enqueue(next);
        await sleep(ttl);
        assert.deepEqual(pids(await holders(next)), [victim.pid]);
        await victim.child.kill();

        const { previous, token: later } = await grant;
        assert.deepEqual([previous.holder, previous.token, previous.reason], ['victim', token, 'expired']);
        assert.ok(later > token);
        assert.equal((await next.call('reacquire', { name })).previous, null);
      });

      test(`${A} holds, and ${B} revokes`, async (t) => {
        const [holder, operator] = await start(t, server.uri(), [first, second]);
        for (const now of [false, true]) {
          const { token } = await holder.call('acquire', { name, ttl: 4000, holder: 'stuck' });
          const { grant } = await enqueue(operator);
          assert.equal(await operator.call('revoke', { name, token, now, note: 'hung' }), true);
          const reason = await holder.call('loss', { name });
          // A lease that is freed at once may be gone before its holder reads why.
          assert.ok(reason === 'revoked' || (now && reason === 'removed'), reason);
          await assert.rejects(holder.call('release', { name }), { code: 'LOST' });

          const { previous } = await grant;
          assert.deepEqual(
            [previous.holder, previous.token, previous.reason, previous.note],
            ['stuck', token, 'revoked', 'hung'],
          );
          await operator.call('release', { name });
        }
      });

      test(`${A} writes every kind of document, and ${B} reads the same`, async (t) => {
        const uri = server.uri();
        const [writer, waiter, reader] = await start(t, uri, [first, first, second]);
        const take = (name, terms) => writer.call('acquire', { name, ttl: LONG, holder: 'writer', ...terms });
        await writer.call('once', { name: 'done', remember: LONG, callers: 1, work: 0 });
        await writer.call('revokeNow', { name: 'fallen', token: (await take('fallen')).token });
        await writer.call('acquireLock', { name: 'fixed', ttl: LONG, owner: 'job' });
        await take(name);
        await enqueue(waiter);
        await writer.call('revoke', { name: 'revoked', token: (await take('revoked')).token, note: 'hung' });
        await take('semaphore', { limit: 3 });
        await take('shared', { shared: true });

        const [ofReleased, ofCurrent] = first === released ? [writer, reader] : [reader, writer];
        const list = await reader.call('list');
        const seen = Object.fromEntries(list.map((lock) => [lock.name, lock]));
        assert.deepEqual(Object.keys(seen), [
          'done',
          'fallen',
          'fixed',
          name,
          'revoked',
          'semaphore',
          'shared',
        ]);
        assert.deepEqual([seen[name].holders, seen[name].waiters].map(pids), [[writer.pid], [waiter.pid]]);
        assert.ok(seen.done.last && seen.fixed.holders[0].fixed);
        assert.equal(seen.fallen.previous.reason, 'revoked');
        assert.equal(seen.revoked.holders[0].revoked.note, 'hung');

        assertSameReading(await ofReleased.call('list'), await ofCurrent.call('list'));
        for (const { name } of list) {
          assertSameReading(
            await ofReleased.call('inspect', { name }),
            await ofCurrent.call('inspect', { name }),
          );
        }
        const listed = async ({ program }) => {
          const { code, stdout, stderr } = await commandLine(t, uri, program)('list', '--json');
          assert.equal(code, 0, stderr);
          return stdout.trim().split('\n').map(JSON.parse);
        };
        assertSameReading(await listed(released), await listed(current));
      });

      test(`the command line of ${A} hands over to that of ${B}`, async (t) => {
        const uri = server.uri();
        const [a, b] = [first, second].map(({ program }) => commandLine(t, uri, program));
        const { child, token } = await a.hold(name);
        assert.equal((await b('run', name, '--', 'true')).code, 75);
        const waiting = b.run(name, ['--wait', 'forever'], 'echo $MONGO_LOCKED_TOKEN');
        await a.queued(name);
        child.closeStdin();
        const { code, stdout } = await waiting.result();
        assert.deepEqual([(await child.result()).code, code], [0, 0]);
        assert.ok(Number(stdout) > token);
      });
    }
  });
}

// Joins to new names take a shortcut that needs a run of them, so the tests above do not reach it.
for (const [topology, server] of Object.entries(servers)) {
  test(`${topology}: a burst of new names has one winner each`, async (t) => {
    const workers = await start(t, server.uri(), [released, current]);
    const names = (prefix) => Array.from({ length: 100 }, (_, index) => `${prefix} ${index}`);
    const wins = (worker, name) =>
      worker.call('acquire', { name, ttl: LONG, wait: 0 }).then(
        () => true,
        (error) => (error.code === 'BUSY' ? false : error),
      );
    const tryAll = (worker, prefix) => Promise.all(names(prefix).map((name) => wins(worker, name)));

    for (const [index, worker] of workers.entries()) {
      for (const prefix of [`warm ${index}`, `own ${index}`]) {
        assert.deepEqual(await tryAll(worker, prefix), Array(100).fill(true));
      }
    }
    const [ofReleased, ofCurrent] = await Promise.all(workers.map((worker) => tryAll(worker, 'raced')));
    assert.deepEqual(
      ofReleased,
      ofCurrent.map((won) => (typeof won === 'boolean' ? !won : won)),
    );
    for (const [index, worker] of workers.entries()) {
      assert.deepEqual(await tryAll(worker, `own ${1 - index}`), Array(100).fill(false));
    }
  });
}
