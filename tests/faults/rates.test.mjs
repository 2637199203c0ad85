// Node and Rust processes that saturate a rate while the server's clock jumps, or while one of them is stopped.

import assert from 'node:assert/strict';
import { dirname } from 'node:path';
import { test } from 'node:test';
import { now } from '../chaos/clock.mjs';
import { throttled } from '../chaos/jobs.mjs';
import { judgeStarts } from '../chaos/starts.mjs';
import { LibraryWorker } from '../chaos/workers.mjs';
import { replicaSet, skewedServerClock, standalone, until } from '../rig/index.mjs';
import { rustProgram } from '../workers/index.mjs';

const RATE = { count: 10, period: 1000, burst: 1 };
const binaries = dirname(rustProgram('chaos-worker'));

/** Starts a process in which so many `callers` always wait for the rate. Its `starts` grow until the test ends. */
function saturate(t, deployment, runtime, callers) {
  const place = { link: deployment, database: 'rates', countersUri: deployment.uri('unused'), binaries };
  const worker = new LibraryWorker({ ...place, name: runtime, runtime });
  const starts = [];
  let [id, hasEnded] = [0, false];
  const call = async () => {
    while (!hasEnded) {
      const job = throttled('throttle', 0, { id: id++, weight: 1, wait: 60_000 }, RATE);
      const { start, outcome, message } = await worker.perform(job);
      if (start) starts.push({ worker: runtime, ...start });
      else assert.ok(hasEnded || outcome === 'UNAVAILABLE', message);
    }
  };
  const calling = Array.from({ length: callers }, call);
  t.after(() => {
    hasEnded = true;
    worker.signal('SIGKILL');
    return Promise.all(calling);
  });
  return { worker, starts };
}

function untilStarts({ worker, starts }, more) {
  const count = starts.length + more;
  return until(() => starts.length >= count, { timeout: 60_000, what: `${more} starts of ${worker.name}` });
}

test('a failover to a member whose clock is 2 s ahead lets no more through', async (t) => {
  const [clock, set] = await Promise.all([skewedServerClock(2), replicaSet({ members: 3 })]);
  // They book 3 s ahead, so by the new clock the next free slots are among those that callers already wait for.
  const clients = ['Node', 'Rust', 'Rust'].map((runtime) => saturate(t, set, runtime, 10));
  t.after(() => set.stop());
  await Promise.all(clients.map((client) => untilStarts(client, 1)));

  // Only now, because a client refuses to connect to a set whose clocks are so far apart.
  const primary = await set.primary();
  const fast = set.members.find((member) => member !== primary);
  await fast.kill();
  await fast.start(clock);
  const admin = fast.client.db();
  await until(() => admin.command({ replSetStepUp: 1 }).catch(() => {}), { interval: 200, timeout: 60_000 });
  const { localTime } = await (await set.primary()).client.db().command({ hello: 1 });
  assert.ok(localTime > Date.now(), 'the new primary is ahead');
  await Promise.all(clients.map((client) => untilStarts(client, 15)));

  const starts = clients.flatMap(({ starts }) => starts);
  assert.equal(judgeStarts(starts, RATE).violation, undefined);
});

for (const runtime of ['Node', 'Rust']) {
  test(`a ${runtime} process that is stopped with 30 booked callers sends no burst afterwards`, async (t) => {
    const server = await standalone();
    const [stopped, other] = [saturate(t, server, runtime, 30), saturate(t, server, 'Rust', 2)];
    t.after(() => server.stop());
    await Promise.all([untilStarts(stopped, 1), untilStarts(other, 1)]);

    // The other gets this far only once the slots of the stopped process have passed.
    stopped.worker.signal('SIGSTOP');
    await untilStarts(other, 6);
    const resumedAt = now();
    stopped.worker.signal('SIGCONT');
    await untilStarts(stopped, 15);

    // One caller may have been let go just before the stop. All that follow it started after the stop.
    for (const start of stopped.starts.filter(({ to }) => to > resumedAt).slice(1)) {
      start.from = Math.max(start.from, resumedAt);
    }
    assert.equal(judgeStarts([...stopped.starts, ...other.starts], RATE).violation, undefined);
  });
}
