// Order and fairness, where waiters poll and where they are woken.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { replicaSet, standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';

const LONG = 3_600_000;
const name = 'lock';

const pids = (list) => list.map(({ pid }) => pid);

/** Has `waiter` ask for the lock, and returns once the server has it in the queue. */
async function enqueue(waiter, options) {
  const grant = waiter.call('acquire', { name, ...options });
  // Some waiters are killed.
  grant.catch(() => {});
  await until(async () => pids((await waiter.call('inspect', { name })).waiters).includes(waiter.pid));
  return { grant };
}

const servers = await Promise.all([standalone(), replicaSet()]);

describe('the queue across processes', { concurrency: true }, () => {
  after(() => Promise.all(servers.map((server) => server.stop())));

  for (const [index, server] of servers.entries()) {
    const topology = ['standalone', 'replica set'][index];

    test(`${topology}: first come, first served`, async (t) => {
      const workers = await startWorkers(t, server.uri('order'), mixed(5));
      const grants = [await workers[0].call('acquire', { name })];
      for (const waiter of workers.slice(1)) grants.push((await enqueue(waiter)).grant);

      for (const [place, worker] of workers.entries()) {
        const { token } = await grants[place];
        const { holders, waiters } = await worker.call('inspect', { name });
        assert.deepEqual(pids([...holders, ...waiters]), pids(workers.slice(place)));
        assert.ok(holders.length === 1 && waiters.every((waiter) => waiter.token > token));
        await worker.call('release', { name });
      }
    });

    test(`${topology}: a holder that asks again at once goes behind the waiter`, async (t) => {
      let [a, b] = await startWorkers(t, server.uri('loop'), mixed(2));
      await a.call('acquire', { name });
      let { grant } = await enqueue(b);
      for (let turn = 0; turn < 10; turn++) {
        const again = a.call('reacquire', { name });
        assert.equal(await Promise.race([grant.then(() => 'the waiter'), again]), 'the waiter');
        await until(async () => (await b.call('inspect', { name })).waiters.length === 1);
        [a, b, grant] = [b, a, again];
      }
      await a.call('release', { name });
      await grant;
    });

    test(`${topology}: processes that loop get their turns alone and in order of arrival`, async (t) => {
      const workers = await startWorkers(t, server.uri('turns'), mixed(4));
      const log = join(temporaryDirectory(), 'log');
      await Promise.all(workers.map((worker) => worker.call('takeTurns', { name, turns: 25, log })));

      const tokens = readFileSync(log, 'utf8').trim().split('\n').map(Number);
      const rising = [...new Set(tokens)].sort((a, b) => a - b);
      assert.equal(rising.length, 100);
      assert.deepEqual(
        tokens,
        rising.flatMap((token) => [token, token]),
      );
    });

    test(`${topology}: a reader does not overtake a waiting writer`, async (t) => {
      const [reader, writer, latecomer] = await startWorkers(t, server.uri('readers'), mixed(3));
      await reader.call('acquire', { name, shared: true });
      const writing = await enqueue(writer);
      const reading = await enqueue(latecomer, { shared: true });
      await reader.call('release', { name });
      await writing.grant;
      assert.deepEqual(pids((await writer.call('inspect', { name })).holders), [writer.pid]);
      await writer.call('release', { name });
      await reading.grant;
    });

    for (const [doomed, survivor] of [mixed(2), mixed(2).reverse()]) {
      test(`${topology}: a killed ${doomed} waiter costs 5 s at most, and is reported if its turn had come`, async (t) => {
        const uri = server.uri(`waiter_${doomed}`);
        const [holder, victim, next] = await startWorkers(t, uri, [survivor, doomed, survivor]);
        await holder.call('acquire', { name });
        await enqueue(victim, { ttl: LONG });
        const { grant } = await enqueue(next);
        await victim.child.kill();

        const { waiters } = await holder.call('inspect', { name });
        await holder.call('release', { name });
        const { holders } = await holder.call('inspect', { name });
        // Before and after the lock falls to it, unless it has expired by then.
        const leases = [...waiters, ...holders].filter(({ pid }) => pid === victim.pid);
        assert.notEqual(leases.length, 0);
        for (const lease of leases)
          assert.ok(Date.parse(lease.expiresAt) - Date.parse(lease.renewedAt) <= 5000);
        // Nothing shows whether it had begun its work.
        const unheardOf = holders.find(({ pid }) => pid === victim.pid);
        assert.equal((await grant).previous?.token, unheardOf?.token);
      });

      test(`${topology}: a killed ${doomed} holder is reported to its successor alone`, async (t) => {
        const [victim, next] = await startWorkers(t, server.uri(`holder_${doomed}`), [doomed, survivor]);
        const { token } = await victim.call('acquire', { name, ttl: 4000, holder: 'victim' });
        const { grant } = await enqueue(next);
        await victim.child.kill();

        const { previous } = await grant;
        assert.deepEqual([previous.holder, previous.token, previous.reason], ['victim', token, 'expired']);
        assert.equal((await next.call('reacquire', { name })).previous, null);
      });
    }
  }
});
