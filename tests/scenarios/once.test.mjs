// One run of a job among many processes.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { proxy, replicaSet, until } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';
import { ticks } from './ticks.mjs';

const LONG = 3_600_000;
const server = await replicaSet();

describe('once across processes', { concurrency: true }, () => {
  after(() => server.stop());

  test('five pods run each tick once', { timeout: 180_000 }, async (t) => {
    const pods = await startWorkers(t, server.uri('ticks'), mixed(5));
    let judged = 0;
    for await (const { runs, punctual } of ticks(pods, { every: 2000, spread: 400 })) {
      assert.ok(punctual ? runs === 1 : runs >= 1, `${runs} runs`);
      if (punctual && ++judged === 4) break;
    }
  });

  test('a thousand callers in five processes get one fill and its value', async (t) => {
    const pods = await startWorkers(t, server.uri('share'), mixed(5));
    const options = { name: 'rates', remember: LONG, wait: LONG, callers: 200, work: 500 };
    const values = (await Promise.all(pods.map((pod) => pod.call('share', options)))).flat();
    const fillers = pods.flatMap(({ pid, child }) =>
      child.events.filter(({ started }) => started).map(() => pid),
    );
    assert.equal(fillers.length, 1);
    assert.deepEqual(values, Array(1000).fill(fillers[0]));
  });

  for (const doomed of mixed(2)) {
    test(`a thousand waiters get one more fill when the ${doomed} filler is killed`, async (t) => {
      const link = await proxy(server);
      t.after(() => link.stop());
      const [filler, ...others] = await startWorkers(t, link.uri(`fill_${doomed}`), [doomed, ...mixed(5)]);
      // The same processes wait on two names for the same time, so only the number of callers differs.
      const crowds = { crowded: 200, quiet: 10 };

      const stampede = async ([name, callers]) => {
        const options = { name, ttl: 4000, wait: LONG, remember: LONG };
        filler.start('once', { ...options, callers: 1, work: LONG });
        await filler.child.next({ started: name });
        const outcomes = Promise.all(
          others.map((other) => other.call('once', { ...options, callers, work: 50 })),
        );
        await until(async () => {
          const { leases } = await server.client
            .db(`fill_${doomed}`)
            .collection('locks')
            .findOne({ _id: name });
          return others.every(({ pid }) => leases.some((lease) => lease.pid === pid));
        });
        return { callers, outcomes };
      };
      const stampedes = await Promise.all(Object.entries(crowds).map(stampede));
      await filler.child.kill();

      for (const { callers, outcomes } of stampedes) {
        assert.deepEqual((await outcomes).flat().sort(), [...Array(5 * callers - 1).fill('done'), 'ran']);
      }
      assert.equal(others.flatMap(({ child }) => child.events).filter((event) => event.started).length, 2);
      const [crowded, quiet] = Object.keys(crowds).map(
        (name) => link.commands.filter(({ body }) => JSON.stringify(body).includes(`"${name}"`)).length,
      );
      t.diagnostic(`${crowded} commands for 1,000 callers, and ${quiet} for 50`);
      assert.ok(crowded < 2 * quiet, `${crowded} commands against ${quiet}`);
    });
  }
});
