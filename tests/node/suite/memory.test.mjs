// What a waiting call keeps on JavaScript's heap.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { reportsOf } from './support.mjs';

test('a waiting withLock keeps less than 2 kB, through the named export too', async () => {
  const main = async ({ connect, acquire, withLock, report }) => {
    const heapUsed = () => {
      gc();
      return process.memoryUsage().heapUsed;
    };
    await connect('memory://');
    const [calls, body] = [20_000, () => {}];
    // The first body turns AsyncLocalStorage on, which makes every later promise larger.
    await withLock('x', body);
    const blocker = await acquire('x');
    const before = heapUsed();
    const waiters = Array.from({ length: calls }, () => withLock('x', body));
    report((heapUsed() - before) / calls);
    await blocker.release();
    await Promise.all(waiters);
  };
  const [bytes] = await reportsOf(main, { flags: ['--expose-gc'] });
  assert.ok(bytes < 2000, `${bytes} bytes a call`);
});
