// How the package fits in with signals, contexts, stacks, the event loop and the two module systems.

import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { createRequire } from 'node:module';
import { describe, test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import * as imported from 'mongo-locked';
import { proxy, standalone, until } from '../../rig/index.mjs';
import { aborted, blockEventLoop, failureOf, program, reportsOf, twoClients } from './support.mjs';

const isIdle = async (locks, name) => {
  const { holders, waiters } = await locks.inspect(name);
  return holders.length + waiters.length === 0;
};

test('a signal cancels the wait with its reason, and leaves a granted lease alone', async (t) => {
  const [a, b] = await twoClients(t);
  const controller = new AbortController();
  const { signal } = controller;
  const lease = await a.acquire('x', { signal });
  const waits = () =>
    [
      b.acquire('x', { signal }),
      b.withLock(['w', 'x'], { signal }, assert.fail),
      b.once('x', { signal, every: '1h', wait: 'forever' }, assert.fail),
    ].map(failureOf);
  const waiting = waits();
  await until(async () => (await a.inspect('x')).waiters.length > 0);
  controller.abort(Symbol('reason'));
  for (const reason of await Promise.all([...waiting, ...waits()])) assert.equal(reason, signal.reason);
  await until(async () => (await a.inspect('x')).waiters.length === 0 && (await isIdle(a, 'w')));
  assert.deepEqual([lease.isHeld, lease.signal.aborted], [true, false]);
});

test('a grant that races the abort is released', async (t) => {
  const [a] = await twoClients(t);
  // Aborts before the engine has the call, with the grant in the mailbox, and with it already delivered.
  for (const delay of [() => {}, () => blockEventLoop(50), () => a.inspect('other')]) {
    const controller = new AbortController();
    const outcomes = ['x', 'y'].map((name) => a.acquire(name, { ttl: '1h', signal: controller.signal }));
    const settled = Promise.allSettled(outcomes);
    await delay();
    controller.abort();
    for (const { value } of await settled) await value?.release();
    await until(async () => (await isIdle(a, 'x')) && (await isIdle(a, 'y')));
  }
});

test('one signal serves a thousand calls, leaks nothing and keeps its onabort', async (t) => {
  const [a] = await twoClients(t);
  const warn = t.mock.method(process, 'emitWarning');
  const controller = new AbortController();
  const { signal } = controller;
  const onabort = t.mock.fn();
  signal.onabort = onabort;
  await Promise.all(Array.from({ length: 1000 }, (_, n) => a.withLock(`x${n % 50}`, { signal }, () => {})));
  assert.equal(getEventListeners(signal, 'abort').length, 1);
  assert.equal(signal.onabort, onabort);
  controller.abort();
  assert.deepEqual([onabort.mock.callCount(), warn.mock.callCount()], [1, 0]);
});

test('calls reach the queue in the order that they were made', async (t) => {
  const [a] = await twoClients(t);
  const order = [];
  await Promise.all(Array.from({ length: 200 }, (_, n) => a.withLock('x', () => order.push(n))));
  assert.deepEqual(order, [...Array(200).keys()]);
  const lease = await a.acquire('x');
  const [before, , afterwards] = await Promise.all([a.tryAcquire('x'), lease.release(), a.tryAcquire('x')]);
  assert.deepEqual([before, afterwards.isHeld], [null, true]);
});

test("a body sees its own caller's AsyncLocalStorage", async (t) => {
  const [a] = await twoClients(t);
  const storage = new AsyncLocalStorage();
  const body = () => nextTurn().then(() => storage.getStore());
  const seen = await Promise.all([1, 2, 3].map((n) => storage.run(n, () => a.withLock('x', body))));
  assert.deepEqual(seen, [1, 2, 3]);
});

test("errors carry the caller's stack", async (t) => {
  const [a, b] = await twoClients(t);
  const lease = await a.acquire('x');
  await b.revoke('x', { token: lease.token, now: true });
  const blocker = await b.acquire('x');
  for (const attempt of [
    () => imported.acquire('x', { wait: 0 }),
    () => a.withLock('x', { wait: 0 }, assert.fail),
    () => a.withLock('y', ({ token }) => b.revoke('y', { token, now: true })),
    () => a.inspect(''),
    () => a.acquire(5),
    () => lease.release(),
    () => imported.connect('nonsense'),
  ]) {
    const theCaller = async () => await attempt();
    assert.match((await failureOf(theCaller())).stack, /^LockError: .*theCaller/s, String(attempt));
  }
  await blocker.release();
});

test('a loss shows at once, before the event loop has turned', async (t) => {
  const [a] = await twoClients(t);
  const lease = await a.acquire('x', { maxHold: '1s' });
  assert.equal(lease.signal.aborted, false);
  blockEventLoop(1100);
  assert.deepEqual([lease.isHeld, lease.signal.reason.reason], [false, 'maxHold']);
});

test('a body does not start on a lease that ended while the event loop was blocked', async (t) => {
  const [a] = await twoClients(t);
  const attempts = [a.withLock('x', { maxHold: '500ms' }, assert.fail), a.acquire('y', { maxHold: '500ms' })];
  // In WebAssembly, the engine makes its grants when the present JavaScript has ended.
  await null;
  blockEventLoop(2500);
  for (const error of await Promise.all(attempts.map(failureOf))) {
    assert.deepEqual([error.code, 'value' in error], ['LOST', false]);
  }
});

test('a lease can still say what became of it after the last client has closed', async (t) => {
  const [a, b] = await twoClients(t);
  const [watched, unwatched] = [await a.acquire('x'), await a.acquire('y')];
  const signalled = aborted(watched.signal);
  await Promise.all([a.close(), b.close()]);
  assert.deepEqual([(await signalled).code, unwatched.signal.reason.code], ['CLOSED', 'CLOSED']);
  await assert.rejects(unwatched.release(), { code: 'LOST', reason: 'closed' });
});

test('import and require share one default client and one LockError', async (t) => {
  const required = createRequire(import.meta.url)('mongo-locked');
  const named = { ...imported };
  for (const [name, value] of Object.entries(required)) assert.equal(named[name], value, name);
  await twoClients(t);
  assert.equal(await imported.withLock('x', () => required.getLockStatus('x')), 'locked by a');
});

describe('the default client', { concurrency: true }, () => {
  test('is the first open connection, even one that is still connecting', async () => {
    const reports = await reportsOf(async ({ connect, withLock, getLockStatus, list, close, report }) => {
      const holder = () => withLock('x', () => getLockStatus('x')).catch((error) => error.code);
      connect('memory://', { holder: 'first' });
      connect('memory://', { holder: 'second' });
      for (let step = 0; step < 3; step++) {
        report(await holder());
        await close();
      }
      await connect('memory://', { holder: 'third' });
      await withLock('x', async () => {
        for await (const { holders } of list()) report(holders[0].holder);
      });
    });
    assert.deepEqual(reports, ['locked by first', 'locked by second', 'CLOSED', 'third']);
  });

  test('comes from MONGO_LOCKED_URI, once and in call order', async () => {
    const main = async ({ tryAcquire, report }) => {
      report((await Promise.all([tryAcquire('x'), tryAcquire('x')])).map(Boolean));
    };
    assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } }), [[true, false]]);
  });

  test('is never the one in the environment after a connect has failed', async () => {
    const main = async ({ connect, getLockStatus, report }) => {
      await connect('memory://', { colection: 'mine' }).catch(() => {});
      report(await getLockStatus('x').catch((error) => error.message));
    };
    const [outcome] = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } });
    assert.match(outcome, /unknown option "colection"/);
  });

  test('tries a failed connect again, with its options', async (t) => {
    const server = await standalone();
    t.after(() => server.stop());
    await server.server.kill();
    const main = async ({ connect, acquireLock, input, report }) => {
      const take = () => acquireLock('x', new Date(Date.now() + 600_000), 1).catch((error) => error.code);
      const options = { collection: 'mine', timeout: '3s' };
      await connect(input, options).catch(() => {});
      options.collection = 'changed';
      report({ early: await take() });
      let taken;
      do taken = await take();
      while (taken === 'UNAVAILABLE');
      report({ taken });
    };
    const child = program(main, { input: server.uri('app'), env: { MONGO_LOCKED_URI: 'memory://' } });
    t.after(() => child.kill());
    assert.deepEqual(await child.next(), { early: 'UNAVAILABLE' });
    await server.crash();
    assert.deepEqual(await child.next(), { taken: true });
    assert.equal(await server.client.db('app').collection('mine').countDocuments({ _id: 'x' }), 1);
  });

  test('is a connect that follows a failed one, with a warning if its place is another', async () => {
    const main = async ({ connect, withLock, getLockStatus, report }) => {
      process.on('warning', ({ message }) => report(message));
      await connect('memory://', { database: 'no good' }).catch(() => {});
      await connect('memory://', { holder: 'fallback' });
      report(await withLock('x', () => getLockStatus('x')));
    };
    const [warning, ...rest] = await reportsOf(main, { flags: ['--no-warnings'] });
    assert.match(warning, /first connect\(\) failed, so the named exports use mongo_locked\.locks on memory/);
    assert.deepEqual(rest, ['locked by fallback']);
  });

  describe('after the first connect has failed for an outage', { concurrency: 2 }, () => {
    /** Runs `main`, whose `recover` ends the outage, and gives what it returns. */
    async function outcomeOf(t, main) {
      const server = await standalone();
      const link = await proxy(server);
      t.after(() => Promise.all([link.stop(), server.stop()]));
      link.cut();
      const source = `async ({ input, report, ...locks }) => {
        const first = () => locks.connect(input, { timeout: '3s', holder: 'first' });
        const holder = () => locks.withLock('x', () => locks.getLockStatus('x')).catch((error) => error.code);
        const recover = async () => {
          report('recover');
          await new Promise((resolve) => process.stdin.on('end', resolve).resume());
        };
        report({ outcome: await (${main})({ ...locks, first, holder, recover }) });
      }`;
      const child = program(source, { input: link.uri(), flags: ['--no-warnings'] });
      t.after(() => child.kill());
      const event = await child.next();
      if (event !== 'recover') return event.outcome;
      link.heal();
      child.closeStdin();
      return (await child.next()).outcome;
    }

    test('is not a connect that began beside it, and is the client of the same connect again', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, withLock, first, holder, recover }) => {
        await Promise.allSettled([first(), connect('memory://', { holder: 'side' })]);
        await recover();
        const before = await holder();
        const locks = await first();
        const nested = await locks.withLock('y', () =>
          withLock('y', { reentrant: true, wait: 0 }, () => 'shared'),
        );
        return [before, await holder(), nested];
      });
      assert.deepEqual(outcome, ['locked by first', 'locked by first', 'shared']);
    });

    test('is the next connect from its call on, though a named export is trying the first', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, first, holder }) => {
        await first().catch(() => {});
        const early = holder();
        connect('memory://', { holder: 'second' });
        return [await holder(), await early, await holder()];
      });
      assert.deepEqual(outcome, ['locked by second', 'UNAVAILABLE', 'locked by second']);
    });

    test('is still the first if the next fails too', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, first, holder, recover }) => {
        await first().catch(() => {});
        await connect('nonsense').catch(() => {});
        await recover();
        return holder();
      });
      assert.equal(outcome, 'locked by first');
    });

    test('does not connect after close', async (t) => {
      const outcome = await outcomeOf(t, async ({ close, first, holder, recover }) => {
        await first().catch(() => {});
        await close();
        await recover();
        return holder();
      });
      assert.equal(outcome, 'CLOSED');
    });
  });

  test('stays where it connected by itself, and warns of a later connect to another place', async () => {
    const main = async ({ connect, acquireLock, getLockStatus, report }) => {
      process.on('warning', ({ message }) => report(message));
      await acquireLock('x', new Date(Date.now() + 600_000), 'early');
      await connect('memory://shared');
      await connect('memory://shared', { database: 'app' });
      report(await getLockStatus('x'));
    };
    const options = { env: { MONGO_LOCKED_URI: 'memory://shared' }, flags: ['--no-warnings'] };
    const [warning, ...rest] = await reportsOf(main, options);
    assert.match(warning, /mongo_locked\.locks on memory:\/\/shared.*app\.locks on memory:\/\/shared/);
    assert.deepEqual(rest, ['locked by early']);
  });

  test('is NOT_CONFIGURED without a URI, and a failure to connect is not kept', async () => {
    const reports = await reportsOf(async ({ connect, getLockStatus, close, report }) => {
      await close();
      for (const attempt of [
        () => connect(undefined),
        () => connect(undefined, {}),
        () => getLockStatus('x'),
      ]) {
        report(await attempt().catch((error) => error.code));
      }
      for (process.env.MONGO_LOCKED_URI of ['nonsense', 'memory://']) {
        report(await getLockStatus('x').catch((error) => error.code));
      }
    });
    assert.deepEqual(reports, [...Array(3).fill('NOT_CONFIGURED'), 'INVALID_ARGUMENT', 'available']);
  });
});
