// One server, and a link to it that is slow, cut or silent.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { standalone, until } from '../rig/index.mjs';
import { isWrite, LONG, scene, survive, TTL, untilLost } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

describe('a bad link', { concurrency: true, timeout: 120_000 }, () => {
  test('a body does not start on a grant whose reply comes after its TTL', async (t) => {
    const { a, b, link, untilLeases } = await scene(t, server, { timeout: '1 min' });
    link.delayReplies(TTL * 1.5, isWrite);
    const sent = link.duplicateNext(isWrite);
    let rival;
    const body = a.withLock('x', { ttl: TTL }, (lease) => [lease.token, rival?.isHeld]);
    await sent;
    link.delayRequests(600_000, isWrite);
    await untilLeases('x', 1);

    rival = await b.acquire('x', { ttl: LONG });
    await pause(TTL);
    link.heal();
    await rival.release();
    const [token, rivalHeld] = await body;
    assert.equal(rivalHeld, false);
    assert.ok(token > rival.token);
  });

  test('a holder whose traffic is swallowed is told before another enters', async (t) => {
    const { a, b, link } = await scene(t, server);
    const lease = await a.acquire('x', { ttl: TTL });
    link.swallow();
    const next = await b.acquire('x');
    assert.equal(lease.isHeld, false);
    await untilLost(lease);
    assert.equal(next.previous.token, lease.token);
  });

  test('a renewal that is confirmed late counts from when it was sent', async (t) => {
    const { a, b, link } = await scene(t, server);
    const lease = await a.acquire('x', { ttl: TTL * 2 });
    await link.duplicateNext(isWrite);
    link.delayReplies(TTL * 0.8);
    link.delayRequests(TTL * 10);
    await b.acquire('x');
    assert.equal(lease.isHeld, false);
    link.disconnect();
  });

  test('a short cut loses nothing, a long one is signalled once, and the next hold renews', async (t) => {
    const { a, link } = await scene(t, server);
    const lease = await a.acquire('x', { ttl: TTL });
    const losses = [];
    lease.signal.addEventListener('abort', () => losses.push(lease.signal.reason.code));
    await link.holdNext(isWrite);
    link.cut();
    await pause(TTL / 5);
    link.heal();
    assert.ok(await survive(lease, TTL));

    link.cut();
    await pause(TTL * 1.2);
    link.heal();
    assert.ok(await survive(await a.acquire('x', { ttl: TTL }), TTL * 1.2));
    assert.deepEqual([lease.isHeld, losses], [false, ['LOST']]);
  });

  test('a renewal gets past a whole pool of dead sockets', async (t) => {
    const { a, link } = await scene(t, server);
    link.delayReplies(300, 'aggregate');
    await Promise.all(Array.from({ length: 40 }, (_, i) => a.inspect(`fills the pool ${i}`)));
    const lease = await a.acquire('x', { ttl: TTL });
    link.strand();
    assert.ok(await survive(lease, TTL * 2));
  });

  test('an attempt that is given up closes its connection', async (t) => {
    const { a, link } = await scene(t, server, { timeout: '2s' });
    const held = link.holdNext(isWrite);
    const lease = await a.acquire('x', { ttl: TTL });
    const { isOpen } = await held;
    await until(() => !isOpen());
    assert.ok(lease.isHeld);
  });

  test("a body's error wins over a release that fails, and does not wait for it", async (t) => {
    const { a, link, leases, untilLeases } = await scene(t, server, { timeout: '10 min' });
    const failure = new Error('from the body');
    const call = a.withLock('x', { ttl: LONG }, () => {
      link.swallow();
      throw failure;
    });
    assert.equal(await until(() => call.catch((error) => error)), failure);
    assert.equal((await leases('x')).length, 1);
    link.heal();
    await untilLeases('x', 0);
  });

  test('an outage is never reported as busy or available', async (t) => {
    const { a, b, link } = await scene(t, server, { timeout: '2s' });
    await b.acquireLock('taken', new Date(Date.now() + 60_000), 'b');
    link.swallow();
    const calls = ['taken', 'free'].flatMap((name) => [
      a.tryAcquire(name),
      a.withLock(name, { wait: '1s' }, assert.fail),
      a.once(name, { every: '1h' }, assert.fail),
      a.acquireLock(name, new Date(Date.now() + 60_000), 'a'),
      a.releaseLock(name, 'b'),
      a.getLockStatus(name),
    ]);
    await Promise.all(calls.map((call) => assert.rejects(call, { code: 'UNAVAILABLE' })));
  });

  test('a queued waiter rides out an outage that is longer than its timeout', async (t) => {
    const { a, b, link } = await scene(t, server, { timeout: '2s' });
    const first = await b.acquire('x', { ttl: LONG });
    const waiting = a.acquire('x');
    await until(() => link.commands.some(({ name }) => name === 'find'), { what: 'the first poll' });
    link.cut();
    await pause(6000);
    await first.release();
    link.heal();
    assert.ok((await waiting).token > first.token);
  });

  for (const disconnect of [false, true]) {
    const how = disconnect ? 'with its connection' : 'in silence';

    test(`an acquire whose reply is lost ${how} is not busy against itself`, async (t) => {
      const { a, link, leases } = await scene(t, server);
      const dropped = link.dropNextReply(isWrite, { disconnect });
      const lease = await a.tryAcquire('x', { ttl: LONG });
      assert.equal(lease.token, (await dropped).reply.value.token);
      assert.equal((await leases('x')).length, 1);
    });

    test(`the three functions say true after replies that are lost ${how}`, async (t) => {
      const { a, link } = await scene(t, server);
      const dropped = [link.dropNextReply(isWrite, { disconnect })];
      assert.equal(await a.acquireLock('x', new Date(Date.now() + 600_000), 1), true);
      dropped.push(link.dropNextReply(isWrite, { disconnect }));
      assert.equal(await a.releaseLock('x', 1), true);
      await Promise.all(dropped);
      assert.equal(await a.getLockStatus('x'), 'available');
    });
  }

  test('an acquire that never hears back is unavailable, and cleans up', async (t) => {
    const { a, link, leases, untilLeases } = await scene(t, server, { timeout: '2s' });
    link.dropNextReply(isWrite).then(() => link.cut());
    await assert.rejects(a.tryAcquire('x', { ttl: LONG }), { code: 'UNAVAILABLE' });
    assert.equal((await leases('x')).length, 1);
    link.heal();
    await untilLeases('x', 0);
  });
});
