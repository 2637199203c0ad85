// Hundreds of locks in one client, a long way from a healthy server.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { proxy, standalone, until } from '../rig/index.mjs';
import { acquireAll, countLost, namesOf, tally } from './crowd.mjs';
import { connectPatiently, isWrite, LONG, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

const ROUND_TRIP = 200;
const NAMES = namesOf(500);
const DISTANT = 'the distant client';

/** Like `scene`, but the link of client `a` is slow from its first handshake. */
async function distantScene(t, roundTrip = ROUND_TRIP) {
  const database = `test_${randomUUID().slice(0, 8)}`;
  const link = await proxy(server);
  link.delayRequests(roundTrip / 2);
  link.delayReplies(roundTrip / 2);
  const a = await connectPatiently(link.uri(database), { holder: DISTANT });
  const b = await connectPatiently(server.uri(database));
  t.after(async () => {
    link.heal();
    await Promise.all([a.close(), b.close()]);
    await link.stop();
  });
  link.takeCommands();

  const documents = server.client.db(database).collection('locks');
  const countQueues = () => documents.countDocuments({ 'leases.1': { $exists: true } });
  return { a, b, link, countQueues };
}

// These take turns, so that each has the processor that it needs.
describe('a crowd of locks', { timeout: 300_000 }, () => {
  test('a few waiters do not break up a batch of releases', async (t) => {
    const { a, b, link, countQueues } = await distantScene(t);
    const costOfReleases = async (names, awaited) => {
      const leases = await acquireAll(a, names, LONG);
      const waiters = tally(awaited.map((name) => b.withLock(name, { wait: 'forever' }, () => 'ran')));
      await until(async () => (await countQueues()) === awaited.length);
      link.takeCommands();
      const outcomes = await tally(leases.map((lease) => lease.release().then(() => 'released')));
      assert.deepEqual(outcomes, { released: names.length });
      const cost = link.commands.length;
      assert.ok(link.commands.filter(({ name }) => name === 'findAndModify').length <= 1);
      assert.equal((await waiters).ran ?? 0, awaited.length);
      return cost;
    };
    const plain = await costOfReleases(namesOf(NAMES.length, 'plain'), []);
    const cost = await costOfReleases(
      NAMES,
      NAMES.filter((_, i) => i % 100 === 50),
    );
    t.diagnostic(`${cost} commands with 5 waiters, and ${plain} with none`);
    assert.ok(cost <= plain * 4 + 10);
  });

  test('tries on busy names share commands, and a free name is granted', async (t) => {
    const { a, b, link } = await distantScene(t);
    const held = await acquireAll(b, NAMES, LONG);
    const tries = NAMES.map(async (name) => ((await a.tryAcquire(name)) ? 'granted' : 'busy'));
    const outcomes = await tally([...tries, a.withLock('free', () => 'ran')]);
    t.diagnostic(`${link.commands.length} commands for ${NAMES.length} names`);
    assert.deepEqual(outcomes, { busy: NAMES.length, ran: 1 });
    assert.ok(link.commands.length <= NAMES.length / 5);
    assert.equal(countLost(held), 0);
  });

  test('waits on busy names share commands, and a free name is granted', async (t) => {
    const { a, b, link, countQueues } = await distantScene(t);
    const held = await acquireAll(b, NAMES, LONG);
    const waits = tally(NAMES.map((name) => a.withLock(name, { wait: 'forever' }, () => 'ran')));
    assert.equal(await a.withLock('free', () => 'ran'), 'ran');
    await until(async () => (await countQueues()) === NAMES.length, { interval: 100 });
    const cost = link.commands.length;
    t.diagnostic(`${cost} commands for ${NAMES.length} names`);
    // Polls and the waiters' renewals are among them.
    assert.ok(cost <= NAMES.length / 3);
    await Promise.all(held.map((lease) => lease.release()));
    assert.deepEqual(await waits, { ran: NAMES.length });
  });

  test('callers on their own names share commands again after a reset of the connections', async (t) => {
    const { a, link } = await distantScene(t, 50);
    const names = namesOf(200);
    let [cycles, isOver] = [0, false];
    const callers = tally(
      names.map(async (name) => {
        while (!isOver) await a.withLock(name, () => cycles++);
        return 'done';
      }),
    );
    const commandsPerCycle = async (rounds) => {
      const start = cycles;
      link.takeCommands();
      await until(() => cycles - start >= names.length * rounds, { timeout: 60_000 });
      return link.commands.length / (cycles - start);
    };
    // Only a join carries the holder's label. The reset leaves the outcome of a batch of them unknown.
    const isBatchOfJoins = (command) => {
      const text = JSON.stringify(command.body);
      return isWrite(command) && text.includes(DISTANT) && text.match(/"x\d+"/g)?.length >= 20;
    };

    try {
      await commandsPerCycle(2);
      const before = await commandsPerCycle(8);
      const dropped = link.dropNextReply(isBatchOfJoins);
      await until(() => dropped, { what: 'a batch of joins' });
      link.disconnect();
      await commandsPerCycle(4);
      const since = await commandsPerCycle(8);
      t.diagnostic(`${before.toFixed(3)} commands a cycle before the reset, and ${since.toFixed(3)} after`);
      assert.ok(since <= before * 2 + 0.05);
      assert.ok(since <= 0.25);
    } finally {
      isOver = true;
    }
    assert.deepEqual(await callers, { done: names.length });
  });

  test('tries on the names that a client holds cost it no lease', async (t) => {
    const { a } = await distantScene(t);
    const ttl = TTL * 2;
    const held = await acquireAll(a, NAMES, ttl);
    const end = Date.now() + ttl * 1.5;
    const outcomes = await tally(
      NAMES.map(async (name) => {
        for (; Date.now() < end; await pause(500)) if (await a.tryAcquire(name)) return 'granted';
        return 'busy';
      }),
    );
    assert.equal(countLost(held), 0);
    assert.deepEqual(outcomes, { busy: NAMES.length });
  });

  test('a TTL of eight round trips loses no lease, and needs few connections', async (t) => {
    const { a, link } = await distantScene(t, TTL / 8);
    const before = link.connections.total;
    const held = await acquireAll(a, namesOf(50), TTL);
    await pause(TTL * 2.5);
    const made = link.connections.total - before;
    t.diagnostic(`${made} new connections`);
    assert.equal(countLost(held), 0);
    assert.ok(made <= 12);
  });
});
