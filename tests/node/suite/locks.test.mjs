// What each call means in JavaScript. The core's contract suite covers the locking itself.

import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { connect, LockError } from 'mongo-locked';
import { proxy, standalone, until } from '../../rig/index.mjs';
import { deferred } from '../../rig/until.mjs';
import { aborted, failureOf, inSeconds, twoClients } from './support.mjs';

const server = await standalone();
after(() => server.stop());

const clients = (t) => twoClients(t, server.uri());
const queued = (locks, name) => until(async () => (await locks.inspect(name)).waiters.length > 0);

async function behindProxy(t, options) {
  const link = await proxy(server);
  t.after(() => link.stop());
  return [await connect(link.uri(), options), link];
}

describe('calls', { concurrency: 5 }, () => {
  test('a fixed lease is taken, shown, extended and released by its holder alone', async (t) => {
    const [a, b] = await clients(t);
    assert.equal(await a.getLockStatus('x'), 'available');
    assert.equal(await a.acquireLock('x', inSeconds(60).toISOString(), 4242), true);
    assert.equal(await b.getLockStatus('x'), 'locked by 4242');
    assert.equal(await a.acquireLock('x', inSeconds(60), 4242), false);
    assert.equal(await a.extendLock('x', inSeconds(3600), '4242'), false);
    assert.equal(await a.extendLock('x', inSeconds(3600), 4242), true);
    const [{ expiresAt, fixed }] = (await b.inspect('x')).holders;
    assert.ok(fixed && expiresAt > inSeconds(3000));
    assert.equal(await b.releaseLock('x', 'other'), false);
    assert.equal(await a.releaseLock('x', 4242), true);
    assert.equal(await a.releaseLock('x', 4242), false);
  });

  test('a fixed lease that runs out is reported to the next holder', async (t) => {
    const [a, b] = await clients(t);
    assert.equal(await a.acquireLock('x', inSeconds(5), 'crashed'), true);
    const { previous } = await b.acquire('x');
    assert.deepEqual([previous.holder, previous.reason, previous.note], ['crashed', 'expired', null]);
    assert.ok(previous.at instanceof Date);
  });

  test('a call that is cut short as its grant arrives leaves the report of a crash to the next', async (t) => {
    const told = (lease) => lease.previous?.holder;
    for (const [call, cut] of [
      ['acquire', 'abort'],
      ['withLock', 'abort'],
      ['withLock', 'close'],
    ]) {
      const [[a, b], name, controller] = [await clients(t), `${call} ${cut}`, new AbortController()];
      const { token } = await a.acquire(name, { holder: 'crashed' });
      await a.revoke(name, { token, now: true });

      const listener = ({ lock }) => lock === name && (cut === 'abort' ? controller.abort() : b.close());
      subscribe('mongo-locked:acquired', listener);
      const options = { signal: controller.signal };
      const first =
        call === 'acquire' ? b.acquire(name, options).then(told) : b.withLock(name, options, told);
      // A close may come too late to keep the body from starting.
      const heard = await first.catch(() => undefined);
      unsubscribe('mongo-locked:acquired', listener);
      const later = [await a.withLock(name, told), await a.withLock(name, told)];
      assert.deepEqual([heard, ...later].filter(Boolean), ['crashed'], name);
    }
  });

  test('a lease excludes others until it is released, which may be repeated', async (t) => {
    const [a, b] = await clients(t);
    const lease = await a.acquire('$订单.1', { holder: 'label' });
    const { signal } = lease;
    assert.deepEqual([lease.name, lease.isHeld, lease.previous], ['$订单.1', true, null]);
    assert.equal(await b.tryAcquire(lease.name), null);
    const busy = await failureOf(b.acquire(lease.name, { wait: 0 }));
    assert.ok(busy instanceof LockError);
    assert.deepEqual({ ...busy }, { code: 'BUSY', lock: lease.name, holder: 'label' });

    const next = b.tryAcquire(lease.name, { wait: 'forever' });
    const releases = [lease.release(), lease.release(), lease[Symbol.asyncDispose]()];
    assert.equal(lease.isHeld, false);
    assert.deepEqual(await Promise.all(releases), [undefined, undefined, undefined]);
    assert.ok((await next).token > lease.token);
    await lease.release();
    assert.equal((await next).isHeld, true);
    assert.equal(signal.aborted, false);
  });

  test('shared and limit let the right number in', async (t) => {
    const [a, b] = await clients(t);
    for (const [options, expected] of [
      [{ shared: true }, 3],
      [{ limit: 2 }, 2],
      [{ shared: false }, 1],
    ]) {
      const leases = [];
      for (const locks of [a, b, a]) leases.push(await locks.tryAcquire(`x${expected}`, options));
      assert.equal(leases.filter(Boolean).length, expected);
    }
  });

  test('withLock has released by the time it gives the value or the error', async (t) => {
    const [a, b] = await clients(t);
    assert.equal(await a.withLock('x', () => b.getLockStatus('x')), 'locked by a');
    assert.equal(await b.getLockStatus('x'), 'available');
    const thrown = Symbol('not even an Error');
    const failing = () => {
      throw thrown;
    };
    assert.equal(await failureOf(a.withLock('x', undefined, failing)), thrown);
    assert.equal(await b.getLockStatus('x'), 'available');
  });

  test('several leases come in the order of the names, and one may go early', async (t) => {
    const [a, b] = await clients(t);
    const leases = await a.withLock(['z', 'y', 'z'], async (leases) => {
      await leases[1].release();
      assert.deepEqual(
        [await b.getLockStatus('y'), await b.getLockStatus('z')],
        ['available', 'locked by a'],
      );
      return leases;
    });
    assert.deepEqual(
      leases.map(({ name, isHeld, signal }) => [name, isHeld, signal.aborted]),
      ['z', 'y', 'z'].map((name) => [name, false, false]),
    );
  });

  test('a body that outlives its lease is signalled, and gives LOST with its value', async (t) => {
    const [a] = await clients(t);
    const error = await failureOf(a.withLock('x', { maxHold: '2s' }, ({ signal }) => aborted(signal)));
    assert.deepEqual([error.code, error.reason, error.lock], ['LOST', 'maxHold', 'x']);
    assert.ok(error.value instanceof LockError);
    assert.deepEqual({ ...error.value }, { code: 'LOST', lock: 'x', reason: 'maxHold' });
  });

  test('a loss that only the release finds is LOST too, unless the body threw', async (t) => {
    const [a, b] = await clients(t);
    let lease;
    const revoked = async (given) => {
      lease = given;
      assert.equal(await b.revoke('x', { token: given.token, now: true, note: 'why' }), true);
    };
    const error = await failureOf(a.withLock('x', revoked));
    assert.deepEqual([error.code, error.reason, 'value' in error], ['LOST', 'revoked', true]);
    assert.equal(lease.signal.reason.code, 'LOST');
    const own = new Error('own');
    assert.equal(
      await failureOf(a.withLock('x', (next) => revoked(next).then(() => Promise.reject(own)))),
      own,
    );
    assert.deepEqual(
      [lease.previous.reason, lease.previous.by, lease.previous.note],
      ['revoked', 'b', 'why'],
    );
  });

  test('releasing a lost lease rejects, and disposing of it afterwards does not', async (t) => {
    const [a, b] = await clients(t);
    const lease = await a.acquire('x');
    await b.revoke('x', { token: lease.token });
    assert.equal((await b.inspect('x')).holders[0].revoked.at instanceof Date, true);
    await b.revoke('x', { token: lease.token, now: true });
    await assert.rejects(lease.release(), { code: 'LOST', reason: 'revoked' });
    await assert.rejects(lease.release(), { code: 'LOST' });
    await lease[Symbol.asyncDispose]();
  });

  test('an unanswered release rejects for a bare lease, and is no error after a body', async (t) => {
    const [locks, link] = await behindProxy(t, { timeout: '5s' });
    const lease = await locks.acquire('x', { ttl: '5m' });
    assert.equal(await locks.withLock('y', { ttl: '5m' }, () => link.cut() ?? 'done'), 'done');
    await assert.rejects(lease.release(), { code: 'UNAVAILABLE' });
  });

  test('taking a name inside its own body fails, or shares the lease', async (t) => {
    const [a, b] = await clients(t);
    const ended = deferred();
    let later;
    await a.withLock('x', async (outer) => {
      await pause(1);
      await a.withLock('y', async () => {
        await assert.rejects(a.acquire('x'), { code: 'REENTERED', lock: 'x' });
        assert.equal(await a.withLock('x', { reentrant: true }, (inner) => inner.token), outer.token);
        await (await a.acquire('x', { reentrant: true })).release();
      });
      assert.equal(await b.tryAcquire('x'), null);
      later = ended.promise.then(() => a.withLock('x', (lease) => lease.token > outer.token));
    });
    ended.resolve();
    assert.equal(await later, true);
  });

  test('once runs, is busy, is done, and leaves a failure to the next caller', async (t) => {
    const [a, b] = await clients(t);
    const every = 1000 * 86_400_000;
    const job = (locks, body = assert.fail) => locks.once('job', { every }, body);
    await assert.rejects(
      job(a, () => Promise.reject(new RangeError())),
      RangeError,
    );
    assert.deepEqual(await job(a, () => job(b)), { ran: true, value: { ran: false, reason: 'busy' } });
    assert.deepEqual(await job(b), { ran: false, reason: 'done' });
    const { last } = await b.inspect('job');
    assert.ok(last.startedAt <= last.finishedAt);
    assert.equal(last.until.getTime(), Math.ceil(last.startedAt / every) * every);
    await b.revoke('job', { token: last.token });
    assert.deepEqual(await b.once('job', { remember: 60_000 }, () => 1), { ran: true, value: 1 });
  });

  test('a body of once that releases its lease keeps others out, and its outcome counts', async (t) => {
    const [a, b] = await clients(t);
    const daily = (locks, body) => locks.once('job', { remember: '1d' }, body);
    const releasing = (ending) => async (lease) => {
      await lease.release();
      assert.deepEqual(await daily(b, assert.fail), { ran: false, reason: 'busy' });
      return ending();
    };
    const failing = releasing(() => Promise.reject(new RangeError()));
    await assert.rejects(daily(a, failing), RangeError);
    const sending = releasing(() => 'sent');
    assert.deepEqual(await daily(a, sending), { ran: true, value: 'sent' });
    assert.deepEqual(await daily(b, assert.fail), { ran: false, reason: 'done' });
  });

  test('maxHold starts when every name is granted, however slow the link', async (t) => {
    const [locks, link] = await behindProxy(t);
    link.delayReplies(60);
    const names = Array.from({ length: 50 }, (_, n) => `free-${n}`);
    const options = { maxHold: '2s', wait: 0, signal: AbortSignal.timeout(30_000) };
    const { reason, value } = await failureOf(
      locks.withLock(names, options, ([{ signal }]) => aborted(signal)),
    );
    assert.deepEqual([reason, value.reason], ['maxHold', 'maxHold']);
  });

  test('a busy semaphore shows both limits when they differ', async (t) => {
    const [a, b] = await clients(t);
    await a.withLock('x', { limit: 5, weight: 4 }, async () => {
      await assert.rejects(b.acquire('x', { limit: 10, weight: 2, wait: 0 }), {
        code: 'BUSY',
        message: /this caller has limit 10 and "a" has limit 5/,
      });
      const [{ limit, shared }] = (await b.inspect('x')).holders;
      assert.deepEqual({ limit, shared }, { limit: 5, shared: false });
    });
  });

  test('inspect shows holders and waiters', async (t) => {
    const [a, b] = await clients(t);
    const lease = await a.acquire('x');
    const waiting = b.withLock('x', () => {});
    await queued(a, 'x');
    const { now, holders, waiters, ...rest } = await a.inspect('x');
    assert.deepEqual(rest, { name: 'x', queued: 0, previous: null, last: null });
    const { host, lockedAt, renewedAt, expiresAt, ...holder } = holders[0];
    assert.deepEqual(holder, {
      holder: 'a',
      pid: process.pid,
      token: lease.token,
      shared: false,
      limit: 1,
      weight: 1,
      expired: false,
      detached: false,
      fixed: false,
      revoked: null,
      waitingFor: [],
    });
    assert.ok(host && [now, lockedAt, renewedAt, expiresAt].every((time) => time instanceof Date));
    assert.deepEqual([waiters[0].holder, waiters[0].lockedAt], ['b', null]);
    await lease.release();
    await waiting;
  });

  test('list pages through a prefix, and throws for a damaged document at the end', async (t) => {
    const [a] = await twoClients(t, server.uri('listed'));
    const names = Array.from({ length: 520 }, (_, index) => `in:${1000 + index}`);
    await Promise.all([...names, 'out'].map((name) => a.acquireLock(name, inSeconds(600), 'x')));
    await server.client.db('listed').collection('locks').insertOne({ _id: 'in:0', v: 99 });
    const seen = [];
    await assert.rejects(
      async () => {
        for await (const { name } of a.list({ prefix: 'in:' })) seen.push(name);
      },
      { code: 'INCOMPATIBLE', lock: 'in:0' },
    );
    assert.deepEqual(seen, names);
  });

  test('close rejects waiters, signals holders, and waits for bodies', async (t) => {
    const [a, b] = await clients(t);
    const [bare, blocker] = [await a.acquire('bare'), await b.acquire('taken')];
    await a.acquireLock('fixed', inSeconds(600), 'x');
    const waiter = failureOf(a.acquire('taken'));
    const [started, order] = [deferred(), []];
    const running = a.withLock('x', async (lease) => {
      started.resolve();
      assert.equal((await aborted(lease.signal)).code, 'CLOSED');
      assert.deepEqual([lease.isHeld, await b.tryAcquire('x')], [true, null]);
      order.push('body');
    });
    await started.promise;
    await Promise.all([a.close(), a.close()].map((closing) => closing.then(() => order.push('closed'))));
    await running;
    assert.deepEqual(order, ['body', 'closed', 'closed']);
    assert.deepEqual(
      [(await waiter).code, bare.signal.reason.code, bare.isHeld],
      ['CLOSED', 'CLOSED', false],
    );
    assert.deepEqual(
      [await b.getLockStatus('x'), await b.getLockStatus('fixed')],
      ['available', 'locked by x'],
    );
    await assert.rejects(a.getLockStatus('x'), { code: 'CLOSED' });
    await assert.rejects(bare.release(), { code: 'LOST', reason: 'closed' });
    await blocker.release();
  });

  test('a body may await close', async (t) => {
    const [a, b] = await clients(t);
    assert.equal(await a.withLock('x', (lease) => a.close().then(() => lease.isHeld)), true);
    await a.close();
    assert.equal(await b.getLockStatus('x'), 'available');
  });

  test('every event reaches its channel', async (t) => {
    const [locks, link] = await behindProxy(t, { holder: 'me' });
    const events = {};
    for (const event of ['acquired', 'busy', 'released', 'lost', 'renewalFailed']) {
      const listener = (message) => {
        if (message.lock === 'observed') events[event] ??= message;
      };
      subscribe(`mongo-locked:${event}`, listener);
      t.after(() => unsubscribe(`mongo-locked:${event}`, listener));
    }
    const first = await locks.acquire('observed');
    await locks.tryAcquire('observed');
    await first.release();
    const second = await locks.acquire('observed', { ttl: '5s' });
    link.cut();
    await until(() => events.lost && events.renewalFailed);

    const { acquired, busy, released, lost, renewalFailed } = events;
    assert.deepEqual([acquired.token, busy.holder, released.token], [first.token, 'me', first.token]);
    assert.ok(acquired.waited > 0 && busy.waited >= 0 && released.held > 0 && lost.held > 1000);
    assert.deepEqual([lost.token, lost.reason], [second.token, 'expired']);
    assert.ok(renewalFailed.error instanceof LockError);
    assert.deepEqual([renewalFailed.token, renewalFailed.error.code], [second.token, 'UNAVAILABLE']);
  });
});
