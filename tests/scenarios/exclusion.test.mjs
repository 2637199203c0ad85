// One holder at a time, whichever language it is written in.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { proxy, replicaSet } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';

const LONG = 3_600_000;
const name = 'lock';
const server = await replicaSet();
after(() => server.stop());

// Alone, since making 50 databases can stall the server for longer than a call whose wait has run out allows.
test('ten processes that start together on an empty database have one winner, 50 times', async (t) => {
  const workers = await startWorkers(t, server.uri('warm_up'), mixed(10));
  for (let round = 0; round < 50; round++) {
    const race = async (worker) => {
      await worker.call('close');
      await worker.call('connect', { uri: server.uri(`race_${round}`) });
      if (round % 2) return worker.call('acquireLock', { name, ttl: LONG, owner: 1 });
      return worker.call('acquire', { name, wait: 0 }).then(
        () => true,
        (error) => (error.code === 'BUSY' ? false : error),
      );
    };
    const outcomes = await Promise.all(workers.map(race));
    assert.deepEqual(outcomes.sort(), [...Array(9).fill(false), true], `round ${round}`);
  }
});

describe('exclusion across processes', { concurrency: true }, () => {
  for (const way of ['release', 'revoke']) {
    test(`a late copy of a join does not undo another process's ${way}`, async (t) => {
      const link = await proxy(server);
      t.after(() => link.stop());
      const [a] = await startWorkers(t, link.uri(`late_${way}`), ['Node']);
      const [b] = await startWorkers(t, server.uri(`late_${way}`), ['Rust']);
      const firstCopy = link.holdNext((command) => ['insert', 'findAndModify'].includes(command.name));
      assert.equal(await a.call('acquireLock', { name, ttl: LONG, owner: 'job' }), true);
      const [{ token }] = (await b.call('inspect', { name })).holders;
      assert.equal(
        await b.call(way === 'release' ? 'releaseLock' : 'revokeNow', { name, owner: 'job', token }),
        true,
      );
      await (await firstCopy).land();
      assert.deepEqual((await b.call('inspect', { name })).holders, []);
    });
  }

  for (const languages of [mixed(2), mixed(2).reverse()]) {
    const [first, second] = languages;

    test(`${first} overruns a fixed lease, and cannot release that of ${second}`, async (t) => {
      const [a, b] = await startWorkers(t, server.uri(`overrun_${first}`), languages);
      for (const [name, ofA, ofB] of [
        ['different', 'a', 'b'],
        ['equal labels', 'job', 'job'],
        ['equal pids', 1, 1],
      ]) {
        assert.equal(await a.call('acquireLock', { name, ttl: 1500, owner: ofA }), true);
        await b.call('acquire', { name });
        await b.call('release', { name });
        assert.equal(await b.call('acquireLock', { name, ttl: LONG, owner: ofB }), true);
        assert.equal(await a.call('releaseLock', { name, owner: ofA }), false, name);
        assert.equal(await b.call('releaseLock', { name, owner: ofB }), true, name);
      }
    });

    test(`${second} may release by the label of ${first}, but not by its pid`, async (t) => {
      const [a, b] = await startWorkers(t, server.uri(`owners_${first}`), languages);
      for (const [owner, released] of [
        ['job', true],
        [1, false],
      ]) {
        assert.equal(await a.call('acquireLock', { name, ttl: LONG, owner }), true);
        assert.equal(await b.call('releaseLock', { name, owner }), released);
      }
    });

    test(`${first} holds with 30 s, and ${second} tries with 1 s`, async (t) => {
      const [a, b] = await startWorkers(t, server.uri(`ttl_${first}`), languages);
      const { token } = await a.call('acquire', { name, ttl: 30_000, holder: 'A' });
      // Longer than its own TTL, by which it must not judge the holder.
      for (const wait of [0, 1500]) {
        await assert.rejects(b.call('acquire', { name, ttl: 1000, wait }), { code: 'BUSY', holder: 'A' });
      }
      // Read on both sides of A, since a renewal may fall between two readings.
      const readings = [];
      for (const worker of [b, a, b]) readings.push((await worker.call('inspect', { name })).holders[0]);
      const [seenByA] = readings.splice(1, 1);
      const seenByB = readings.find(({ renewedAt }) => renewedAt === seenByA.renewedAt);
      assert.deepEqual(seenByB, seenByA);
      assert.deepEqual([seenByA.holder, seenByA.token, seenByA.pid], ['A', token, a.pid]);
      assert.equal(Date.parse(seenByA.expiresAt) - Date.parse(seenByA.renewedAt), 30_000);
    });

    test(`${second} fences out ${first}`, async (t) => {
      const name = '$odd.name%';
      const database = server.client.db(`fence_${first}`);
      const [stale, current] = await startWorkers(t, server.uri(database.databaseName), languages);
      await database.collection('items').insertOne({ _id: 1, n: 0 });
      const revoked = await stale.call('acquire', { name, ttl: LONG });
      await current.call('revokeNow', { name, token: revoked.token });
      const { token } = await current.call('acquire', { name, ttl: LONG });

      const calls = ['fencedIncrementInTransaction', 'fencedIncrement'];
      for (const call of calls) await stale.call(call, { name });
      for (const successorsCall of calls) {
        await current.call(successorsCall, { name });
        for (const call of calls) {
          await assert.rejects(stale.call(call, { name }), {
            code: 'LOST',
            reason: 'fenced',
            message: /later/,
          });
        }
      }
      const stored = await database.collection('items').findOne({}, { useBigInt64: true });
      const { nonce } = stored._fence;
      assert.equal(typeof nonce, 'bigint');
      assert.deepEqual(stored, { _id: 1, n: 4, _fence: { '@$odd%2Ename%25': BigInt(token), nonce } });
    });
  }
});
