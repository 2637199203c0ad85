// Two clients that take fixed leases under one identity.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { standalone, until } from '../rig/index.mjs';
import { isWrite, scene, TTL } from './scene.mjs';

const server = await standalone();
after(() => server.stop());

const soon = () => new Date(Date.now() + TTL);
const later = (minutes = 10) => new Date(Date.now() + minutes * 60_000);

describe('a fixed lease', { concurrency: true, timeout: 120_000 }, () => {
  /** Alice took the lock through `a` and released it through `b`. Since that date, she holds it through `b`. */
  async function retakenScene(t) {
    const stage = await scene(t, server);
    const date = soon();
    assert.equal(await stage.a.acquireLock('x', date, 'alice'), true);
    assert.equal(await stage.b.releaseLock('x', 'alice'), true);
    await until(() => Date.now() > date);
    assert.equal(await stage.b.acquireLock('x', later(), 'alice'), true);
    return stage;
  }

  test('is extended by a client whose earlier one was released elsewhere', async (t) => {
    const { a, leases } = await retakenScene(t);
    assert.equal(await a.extendLock('x', later(30), 'alice'), true);
    assert.ok((await leases('x'))[0].expiresAt > later(20));
  });

  test('is released by a client whose earlier one was released elsewhere', async (t) => {
    const { a, b } = await retakenScene(t);
    assert.equal(await a.releaseLock('x', 'alice'), true);
    assert.equal(await b.getLockStatus('x'), 'available');
  });

  test('is safe from a client that overran, however often that one releases', async (t) => {
    const { a, b } = await scene(t, server);
    assert.equal(await a.acquireLock('x', soon(), 'cron'), true);
    await until(() => b.acquireLock('x', later(), 'cron'), { interval: 200 });
    const answers = [
      await a.releaseLock('x', 'cron'),
      await a.releaseLock('x', 'cron'),
      await a.extendLock('x', later(30), 'cron'),
    ];
    assert.deepEqual(answers, [false, false, false]);
    assert.equal(await b.getLockStatus('x'), 'locked by cron');
  });

  test("does not live again when a copy of its join lands after another's turn", async (t) => {
    const { a, b, link } = await scene(t, server);
    const join = link.holdNext(isWrite);
    assert.equal(await a.acquireLock('x', new Date(Date.now() + TTL * 2), 'job'), true);
    await b.withLock('x', { wait: 'forever' }, () => {});
    await (await join).land();
    const answers = [await a.extendLock('x', later(), 'job'), await a.releaseLock('x', 'job')];
    assert.deepEqual(answers, [false, false]);
  });
});
