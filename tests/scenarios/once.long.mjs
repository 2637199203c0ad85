// These mostly wait for their ticks, so they run side by side.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { PROGRAMS } from '../cli/cli.mjs';
import { replicaSet, skewedClock, spawnChild, until } from '../rig/index.mjs';
import { mixed, startWorker, startWorkers } from '../workers/index.mjs';
import { ticks } from './ticks.mjs';

const server = await replicaSet();
after(() => server.stop());

const PERIOD = 3000;
const TICKS = 30;
const job = {
  name: 'job',
  cron: '*/3 * * * * *',
  timeZone: 'Asia/Kathmandu',
  ttl: 1000,
  retryDelay: 100,
  work: 300,
};

/** Starts a runner of the job, which reports `{ started, attempt }` and `{ finished }` with its ticks. */
async function startRunner(t, uri, { language, env }) {
  if (language !== 'Shell') {
    const worker = await startWorker(t, uri, language, env);
    worker.start('schedule', job);
    return worker.child;
  }
  const script = `echo '{"started": "'$MONGO_LOCKED_TICK'", "attempt": '$MONGO_LOCKED_ATTEMPT'}'
    sleep ${job.work / 1000}; echo '{"finished": "'$MONGO_LOCKED_TICK'"}'`;
  const flags = ['--uri', uri, '--time-zone', job.timeZone, '--ttl', '1s', '--retry-delay', '100ms'];
  const child = spawnChild(
    PROGRAMS.binary[0],
    ['schedule', job.name, job.cron, ...flags, '--', 'sh', '-c', script],
    { env },
  );
  t.after(() => child.kill());
  return child;
}

describe('over many ticks', { concurrency: true }, () => {
  test('five pods that fire up to 1.5 s apart, every 5 s, run each of 20 ticks once', async (t) => {
    const pods = await startWorkers(t, server.uri('ticks'), mixed(5));
    const runs = [];
    for await (const tick of ticks(pods, { every: 5000, spread: 1500 })) {
      if (runs.push(tick.runs) === 20) break;
    }
    assert.deepEqual(runs, Array(20).fill(1));
  });

  test('runners with clocks ten minutes apart, some killed in mid-run, finish each of 30 ticks once', async (t) => {
    const uri = server.uri('schedule');
    const kinds = [];
    for (const [language, skew, TZ] of [
      ['Node', 600, 'Pacific/Auckland'],
      ['Rust', -600, 'America/Lima'],
      ['Shell', 1200, 'UTC'],
    ]) {
      kinds.push({ language, env: { ...(await skewedClock(skew)).env, TZ, TZDIR: '/nonexistent' } });
    }
    const runners = await Promise.all(kinds.map((kind) => startRunner(t, uri, kind)));
    const [everyone, killed, finishers] = [[...runners], [], new Set()];
    const reported = (key) =>
      everyone.flatMap(({ events }) =>
        events.flatMap((event) => (event[key] ? [+new Date(event[key])] : [])),
      );

    for (let count = 0; count < TICKS; count++) {
      const after = Math.max(0, ...reported('started'));
      const isNew = (event) => +new Date(event.started) > after;
      const runner = await until(() => runners.find(({ events }) => events.some(isNew)), { interval: 5 });
      const [index, tick] = [runners.indexOf(runner), +new Date(runner.events.find(isNew).started)];
      // The test's own clock is the server's.
      assert.ok(
        tick % PERIOD === 0 && tick <= Date.now() && Date.now() < tick + PERIOD,
        `${tick} at ${Date.now()}`,
      );
      if (count % 3 === 1) {
        await runner.kill();
        killed.push(tick);
        runners[index] = await startRunner(t, uri, kinds[index]);
        everyone.push(runners[index]);
      }
      finishers.add(kinds[index].language);
    }
    const started = reported('started');
    const due = Array.from({ length: TICKS }, (_, count) => Math.min(...started) + count * PERIOD);
    await until(() => reported('finished').includes(due.at(-1)));
    const upToLast = (list) => list.filter((tick) => tick <= due.at(-1)).sort();
    assert.deepEqual(upToLast(reported('finished')), due);
    assert.deepEqual(upToLast(started), [...due, ...killed].sort());
    t.diagnostic(`${killed.length} runners were killed; ticks were begun by ${[...finishers].join(', ')}`);

    const locks = await connect(uri);
    t.after(() => locks.close());
    const last = (await locks.history(job.name)).filter(({ tick }) => +tick === killed.at(-1));
    assert.deepEqual(
      last.map(({ attempt, outcome }) => [attempt, outcome]),
      [
        [2, 'succeeded'],
        [1, 'died'],
      ],
    );
  });
});
