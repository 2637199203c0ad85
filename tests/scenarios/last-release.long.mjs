// The last release and this build exclude each other and understand each other's jobs, as they must during a rolling
// deploy.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { connect } from 'mongo-locked';
import { outputDirectory } from '../../scripts/build.mjs';
import { runInstaller } from '../../scripts/run-installer.mjs';
import { commandLine, PROGRAMS } from '../cli/cli.mjs';
import { savesHistory } from '../rig/commands.mjs';
import { proxy, standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { deferred } from '../rig/until.mjs';
import { startWorker } from '../workers/index.mjs';

const LAST_RELEASE = '655bb2bb5616fad3847f645c3e99766c0d6c1c56';

/** Checks the release out and runs its own build script, on a copy of the dependencies that we have compiled. */
async function buildLastRelease() {
  const checkout = temporaryDirectory();
  const run = (program, ...args) =>
    runInstaller(program, args, { cwd: checkout, env: { ...process.env, CARGO_TARGET_DIR: undefined } });
  await run(
    'git',
    'clone',
    '--quiet',
    '--no-checkout',
    fileURLToPath(new URL('../..', import.meta.url)),
    '.',
  );
  await run('git', 'checkout', '--quiet', LAST_RELEASE);
  for (const directory of ['.fingerprint', 'build', 'deps']) {
    cpSync(join(outputDirectory('debug'), directory), join(checkout, 'target/debug', directory), {
      recursive: true,
      preserveTimestamps: true,
      // Our own crates stay behind, so that cargo cannot take them for the release's.
      filter: (path) => !/^(lib)?mongo[-_]locked/.test(basename(path)),
    });
  }
  await run(process.execPath, 'scripts/build.mjs', '--debug');
  const { startWorker } = await import(pathToFileURL(join(checkout, 'tests/workers/index.mjs')));
  return { label: 'the last release', startWorker, program: [join(checkout, 'target/debug/mongo-locked')] };
}

const builds = [await buildLastRelease(), { label: 'this build', startWorker, program: PROGRAMS.binary }];
const server = await standalone();
after(() => server.stop());

for (const [first, second] of [builds, builds.toReversed()]) {
  test(`in Node, ${first.label} keeps ${second.label} out, and then hands over`, async (t) => {
    const [uri, name] = [server.uri(), 'lock'];
    const [holder, waiter] = await Promise.all([first, second].map((one) => one.startWorker(t, uri, 'Node')));
    const { token } = await holder.call('acquire', { name });
    await assert.rejects(waiter.call('acquire', { name, wait: 0 }), { code: 'BUSY' });
    const grant = waiter.call('acquire', { name });
    await until(async () => (await holder.call('inspect', { name })).waiters.length === 1);
    await holder.call('release', { name });
    assert.ok((await grant).token > token);
  });

  test(`on the command line, ${first.label} keeps ${second.label} out, and then hands over`, async (t) => {
    const uri = server.uri();
    const [holder, waiter] = [first, second].map(({ program }) => commandLine(t, uri, program));
    const { child, token } = await holder.hold('lock');
    assert.equal((await waiter('run', 'lock', '--', 'true')).code, 75);
    const grant = waiter.hold('lock', ['--wait', 'forever']);
    await holder.queued('lock');
    child.closeStdin();
    assert.ok((await grant).token > token);
  });
}

/** A database of its own, with the last release in Node and on the command line, and a client of this build. */
async function mixedFleet(t) {
  const [{ startWorker, program }] = builds;
  const database = `test_${randomUUID().slice(0, 8)}`;
  const [uri, link] = [server.uri(database), await proxy(server)];
  const [old, locks] = await Promise.all([startWorker(t, uri, 'Node'), connect(link.uri(database))]);
  t.after(() => locks.close({ timeout: '1s' }).then(() => link.stop()));
  const oldCli = commandLine(t, uri, program);
  const oldOnce = async (options) =>
    (await old.call('once', { name: 'x', callers: 1, work: 0, ...options }))[0];
  return { old, oldCli, oldOnce, locks, link };
}

/** A period of about 12 s, chosen so that we are about `part` of the way from one of its ticks to the next. */
function periodAt(part) {
  const now = Date.now();
  let every = 12_000;
  while (Math.abs((now % every) / every - part) > 0.01) every++;
  return every;
}

describe('a success that the last release stored with every', { concurrency: true }, () => {
  const RUNS = {
    Node: async ({ oldOnce }, every) => assert.equal(await oldOnce({ every }), 'ran'),
    'the shell': async ({ oldCli }, every) =>
      assert.equal((await oldCli('run', 'x', '--every', `${every}ms`, '--', 'echo', 'ran')).stdout, 'ran\n'),
  };
  // The last release remembered a success for half the period, so the second of these is remembered past a tick.
  for (const [when, part] of Object.entries({ 'after a tick': 0.05, 'before a tick': 0.75 })) {
    for (const [where, run] of Object.entries(RUNS)) {
      test(`in ${where}, shortly ${when}, is not repeated, and the next run is not skipped`, async (t) => {
        const fleet = await mixedFleet(t);
        const every = periodAt(part);
        await run(fleet, every);
        const { startedAt } = await fleet.locks.inspect('x').then(({ last }) => last);
        // The test's own clock is the server's.
        const callAt = async (periods) => {
          await pause(+startedAt + periods * every - Date.now());
          return (await fleet.locks.once('x', { every }, () => {})).reason ?? 'ran';
        };
        assert.equal(await callAt(0), 'done', 'a replica whose timer fires with the first');
        assert.equal(await callAt(0.35), 'done', 'a replica whose timer is late');
        assert.equal(await callAt(1), 'ran', 'the next firing');
        assert.equal(await callAt(1), 'done');
      });
    }
  }
});

describe('the last release', () => {
  const cron = '@every 3650 days';

  async function takesTheLock(old) {
    await old.call('acquire', { name: 'x', wait: 0 });
    await old.call('release', { name: 'x' });
  }

  test('shares a semaphore whose limit has been raised, and the lowest limit is never exceeded', async (t) => {
    const { old, locks } = await mixedFleet(t);
    const holders = async () => (await locks.inspect('x')).holders.length;
    await old.call('acquire', { name: 'x', limit: 2 });
    const second = await locks.acquire('x', { limit: 3, wait: 0 });
    assert.equal(await locks.tryAcquire('x', { limit: 3 }), null);
    await old.call('release', { name: 'x' });

    const third = await locks.acquire('x', { limit: 3, wait: 0 });
    const grant = old.call('acquire', { name: 'x', limit: 2 });
    await until(async () => (await locks.inspect('x')).waiters.length === 1);
    assert.equal(await holders(), 2);
    await Promise.all([second.release(), third.release()]);
    assert.ok((await grant).token > third.token);
  });

  test('does not take out a lease that only this build counts as granted', async (t) => {
    const { old, locks } = await mixedFleet(t);
    await old.call('acquire', { name: 'x', limit: 2, ttl: 1500 });
    const lease = await locks.acquire('x', { limit: 3, ttl: 3000, wait: 0 });
    await pause(4000);
    await old.call('release', { name: 'x' });
    await assert.rejects(old.call('acquire', { name: 'x', wait: 200 }), { code: 'BUSY' });
    await lease.release();
  });

  test('waits for a lease that lists a wait, and keeps that listed', async (t) => {
    const { old, locks } = await mixedFleet(t);
    const awaited = async () => (await locks.inspect('x')).holders[0]?.waitingFor.join();
    await old.call('acquire', { name: 'y' });
    const nested = locks.withLock('x', () => locks.withLock('y', () => {}));
    await until(async () => (await awaited()) === 'y');
    await assert.rejects(old.call('acquire', { name: 'x', wait: 200 }), { code: 'BUSY' });
    assert.equal(await awaited(), 'y');
    await old.call('release', { name: 'y' });
    await nested;
    await takesTheLock(old);
  });

  test('reads a history with an interrupted run, and takes that tick', async (t) => {
    const { oldCli, oldOnce, locks } = await mixedFleet(t);
    const closing = async ({ signal }) => {
      await locks.close();
      if (!signal.aborted) await once(signal, 'abort');
      signal.throwIfAborted();
    };
    await assert.rejects(locks.once('x', { cron, attempts: 2 }, closing), { code: 'CLOSED' });
    assert.equal(await oldOnce({ cron, attempts: 1 }), 'ran');

    const runs = (await oldCli('history', 'x', '--json')).stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.deepEqual(
      runs.map(({ attempt, outcome }) => `${attempt} ${outcome}`),
      ['1 succeeded', '1 failed'],
    );
  });

  test('has its jobs listed, and keeps a pause that it does not obey', async (t) => {
    const { oldOnce, locks } = await mixedFleet(t);
    const job = async () => (await locks.jobs()[Symbol.asyncIterator]().next()).value;
    assert.equal(await oldOnce({ cron }), 'ran');
    assert.deepEqual(
      [(await job()).state, (await job()).cron, (await job()).nextTick > new Date()],
      ['ok', null, true],
    );
    await locks.pause('x', { note: 'why' });
    await locks.forget('x');
    assert.equal(await oldOnce({ cron }), 'ran');
    assert.equal((await job()).paused.note, 'why');
  });

  test('waits for a run that has been forgotten, and then runs the job again', async (t) => {
    const { old, oldOnce, locks } = await mixedFleet(t);
    const [started, finish] = [deferred(), deferred()];
    const forgotten = locks.once('x', { remember: '1h' }, () => started.resolve() ?? finish.promise);
    await started.promise;
    await locks.forget('x');
    await assert.rejects(old.call('acquire', { name: 'x', wait: 0 }), { code: 'BUSY' });
    const grant = old.call('acquire', { name: 'x' });
    await until(async () => (await locks.inspect('x')).waiters.length === 1);
    finish.resolve();
    await Promise.all([forgotten, grant]);
    await old.call('release', { name: 'x' });
    assert.equal(await oldOnce({ remember: '1h' }), 'ran');
  });

  test('takes a lock whose release has carried its run, and leaves that run readable', async (t) => {
    const { old, locks, link } = await mixedFleet(t);
    link.delayRequests(3_600_000, savesHistory);
    const failing = locks.withLock('x', { history: true }, () => assert.fail('the disk is full'));
    await assert.rejects(failing, /the disk is full/);
    await until(async () => (await locks.inspect('x')).holders.length === 0);
    await takesTheLock(old);
    const [{ outcome, error }] = await locks.history('x');
    assert.equal(outcome, 'failed');
    assert.match(error, /the disk is full/);
  });

  test('takes a lock that is marked for ever, and respects the mark', async (t) => {
    const { old, oldCli, oldOnce, locks } = await mixedFleet(t);
    await locks.once('x', { remember: 'forever' }, () => {});
    await takesTheLock(old);
    assert.equal(await oldOnce({ remember: '1h' }), 'done');
    assert.equal((await oldCli('status', 'x')).code, 0);
    assert.equal((await locks.once('x', { remember: 'forever' }, assert.fail)).reason, 'done');
  });
});
