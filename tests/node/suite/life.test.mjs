// When a process stays and goes, and what becomes of its leases.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { standalone, temporaryDirectory, until, way } from '../../rig/index.mjs';
import { program, reportsOf, root, twoClients } from './support.mjs';

const server = await standalone();
after(() => server.stop());

/** A client of ours, and the options of a program that shares its locks. */
async function place(t) {
  const uri = server.uri();
  const [locks] = await twoClients(t, uri);
  return [locks, { env: { MONGO_LOCKED_URI: uri }, flags: ['--expose-gc', '--no-warnings'] }];
}

const NATIVE_ONLY = { skip: way !== 'native' && 'only the native driver has a thread of its own' };

describe('process life', { concurrency: true }, () => {
  test("over Node's driver, a blocked event loop loses its lease before anybody else enters", async (t) => {
    const [locks, options] = await place(t);
    const main = async ({ connect, report }) => {
      const { readSync } = await import('node:fs');
      const client = new (await import('mongodb')).MongoClient(process.env.MONGO_LOCKED_URI);
      const body = (lease) => {
        report({ blocking: true });
        readSync(0, Buffer.alloc(1));
        return lease.isHeld;
      };
      const locks = await connect(client, { timeout: '2m' });
      const { code, reason, value } = await locks.withLock('x', { ttl: '3s' }, body).catch((error) => error);
      report({ outcome: [code, reason, value] });
      await client.close();
    };
    const child = program(main, options);
    await child.next({ blocking: true });
    const lease = await locks.acquire('x');
    child.send('go on');
    assert.deepEqual((await child.next()).outcome, ['LOST', 'expired', false]);
    assert.deepEqual([lease.isHeld, lease.previous.reason], [true, 'expired']);
    assert.equal((await child.exit()).code, 0);
  });

  test(
    'a lock survives an event loop and a libuv pool that are blocked for three TTLs',
    NATIVE_ONLY,
    async (t) => {
      const [locks, options] = await place(t);
      options.input = join(temporaryDirectory(), 'pipe');
      assert.equal(spawnSync('mkfifo', [options.input]).status, 0);
      const child = program(async ({ withLock, report, input: pipe }) => {
        const { open, openSync } = await import('node:fs');
        await withLock('x', { ttl: '3s' }, (lease) => {
          // Opening a pipe to read blocks a thread of the pool until someone opens it to write.
          for (let thread = 0; thread < 8; thread++) open(pipe, 'r', () => {});
          report({ blocking: true });
          Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 9500);
          report({ isHeld: lease.isHeld, until: Date.now() });
          openSync(pipe, 'w');
        });
      }, options);
      await child.next({ blocking: true });
      const [entered, previous] = await locks.withLock('x', (lease) => [Date.now(), lease.previous]);
      assert.ok(entered >= (await child.next({ isHeld: true })).until);
      assert.equal(previous, null);
      assert.equal((await child.exit()).code, 0);
    },
  );

  test('a script stays while it waits or runs a body, and exits with a bare lease held', async (t) => {
    const [locks, options] = await place(t);
    const blocker = await locks.acquire('x');
    const child = program(async ({ acquire, withLock, report }) => {
      const lease = await acquire('x', { ttl: '1h' });
      lease.signal.onabort = () => {};
      await withLock('y', { maxHold: '2s' }, ({ signal }) => {
        return new Promise((resolve) => signal.addEventListener('abort', resolve));
      }).catch((error) => report({ code: error.code, ran: 'value' in error }));
    }, options);
    await until(async () => (await locks.inspect('x')).waiters.length > 0);
    await blocker.release();
    await child.next({ code: 'LOST', ran: true });
    assert.equal((await child.exit()).code, 0);
    assert.equal((await locks.inspect('x')).holders[0].pid, child.pid);
  });

  test('a script exits once its only wait is cancelled, and has no signal handlers', async (t) => {
    const [locks, options] = await place(t);
    const blocker = await locks.acquire('x');
    const reports = await reportsOf(async ({ acquire, report }) => {
      report(await acquire('x', { signal: AbortSignal.timeout(300) }).catch((error) => error.name));
      report(process.listenerCount('SIGTERM') + process.listenerCount('SIGINT'));
    }, options);
    assert.deepEqual(reports, ['TimeoutError', 0]);
    await blocker.release();
  });

  test('a discarded lease stops renewing with a warning, unless its signal has a listener', async (t) => {
    const [locks, options] = await place(t);
    const child = program(async ({ acquire, withLock, report }) => {
      process.on('warning', ({ name, message }) => report({ name, lock: JSON.parse(message.match(/".*"/)) }));
      const take = (name) => acquire(name, { ttl: '4s' });
      const listener = () => {};
      const listened = await take('listened').then(({ signal }) => signal);
      listened.addEventListener('abort', listener);
      const derived = await take('derived').then(({ signal }) => AbortSignal.any([signal]));
      derived.onabort = () => report({ derived: derived.reason.code });
      await take('released').then((lease) => lease.release());
      await withLock('body', () => acquire('body', { reentrant: true }).then(() => {}));
      await take('discarded').then(() => {});
      setInterval(gc, 200);
      process.stdin.on('data', () => listened.removeEventListener('abort', listener));
    }, options);
    t.after(() => child.kill());
    await child.next({ name: 'MongoLockedWarning', lock: 'discarded' });
    await child.next({ derived: 'LOST' });
    assert.equal(await locks.withLock('discarded', ({ previous }) => previous.reason), 'expired');
    assert.equal(await locks.tryAcquire('listened'), null);

    child.send('stop listening');
    await child.next({ lock: 'listened' });
    const warned = child.events.flatMap(({ lock }) => lock ?? []);
    assert.deepEqual(warned.sort(), ['derived', 'discarded', 'listened']);
  });

  test('a hundred Workers terminated in mid-call and mid-hold crash nothing and stop renewing', async (t) => {
    const [, options] = await place(t);
    const reports = await reportsOf(async ({ acquire, withLock, inspect, report }) => {
      const { Worker } = await import('node:worker_threads');
      const { once } = await import('node:events');
      const work = async (n) => {
        const { parentPort } = await import('node:worker_threads');
        const locks = await import('mongo-locked');
        const ready = () => parentPort.postMessage('ready');
        const options = { ttl: '5s' };
        setInterval(() => {}, 1000);
        const ways = [
          () => ready(locks.acquire('taken', options)),
          async () => {
            locks.acquire('taken', options);
            for (const _ of ['connect', 'join']) await locks.inspect('taken');
            ready();
          },
          () =>
            locks
              .acquire(`own${n}`, options)
              .then((lease) => ready(lease.signal.addEventListener('abort', ready))),
          () => locks.withLock(`own${n}`, options, () => new Promise(ready)),
          async () => {
            const inMemory = await locks.connect('memory://');
            const spin = () => inMemory.withLock(`${Math.random()}`, (lease) => lease.signal).then(spin);
            Array.from({ length: 8 }, spin);
            setTimeout(ready, n / 5);
          },
        ];
        await ways[n % ways.length]();
      };
      const blocker = await acquire('taken');
      const lane = async (first) => {
        for (let n = first; n < 100; n += 4) {
          const worker = new Worker(`(${work})(${n})`, { eval: true });
          await once(worker, 'message');
          await worker.terminate();
        }
      };
      await Promise.all([0, 1, 2, 3].map(lane));
      const held = Array.from({ length: 100 }, (_, n) => n).filter((n) => [2, 3].includes(n % 5));
      const fates = held.map((n) => withLock(`own${n}`, ({ previous }) => previous?.reason));
      report([...new Set(await Promise.all(fates))]);
      // Over Node's driver a dead Worker cannot withdraw, so its waiter stays until it has expired and a write drops it.
      const living = async () => (await inspect('taken')).waiters.filter(({ expired }) => !expired);
      while ((await living()).length > 0) await new Promise((resolve) => setTimeout(resolve, 50));
      await blocker.release();
      report(await withLock('taken', { wait: 0 }, () => 'free'));
    }, options);
    assert.deepEqual(reports, [['expired'], 'free']);
  });

  test('the bin is the command line, with its streams, exit codes and signals', async (t) => {
    const [locks, { env }] = await place(t);
    const run = (script) =>
      spawnSync(process.execPath, [join(root, 'npm/dist/cli.js'), 'run', 'x', '--', 'sh', '-c', script], {
        env: { ...process.env, ...env },
        input: 'in',
        encoding: 'utf8',
      });
    const { status, stdout, stderr } = run('cat; echo " $MONGO_LOCKED_TOKEN"; echo err >&2; exit 3');
    assert.match(`${status} ${stdout}${stderr}`, /^3 in \d+\nerr\n$/);
    assert.equal(run('trap "exit 7" TERM; kill $PPID; while :; do sleep 0.1; done').status, 7);
    await locks.withLock('x', () => assert.equal(run('true').status, 75));
  });
});
