import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, spawnChild, standalone, until } from '../tests/rig/index.mjs';
import { rustProgram } from '../tests/workers/index.mjs';

test('the axum example answers 200, 409 while an order is busy, and 503 without MongoDB', async (t) => {
  const server = await standalone();
  const link = await proxy(server);
  const locks = await connect(server.uri('shop'));
  const service = spawnChild(rustProgram('axum'), ['127.0.0.1:0'], {
    env: { MONGO_LOCKED_URI: link.uri('shop') },
    stderr: 'ignore',
  });
  t.after(async () => {
    await Promise.all([service.kill(), locks.close(), link.stop()]);
    await server.stop();
  });
  const { text: address } = await service.next();
  const capture = (id) => fetch(`${address}/orders/${id}/capture`, { method: 'POST' });

  assert.match(await (await capture(42)).text(), /^captured order 42 with token \d+/);
  const lease = await locks.tryAcquire('order:42');
  assert.ok(lease, 'the lock is free once the response has come');
  assert.equal((await capture(42)).status, 409);
  assert.equal((await capture(43)).status, 200);
  await lease.release();

  link.cut();
  assert.equal((await capture(42)).status, 503);
  link.heal();
  await until(async () => (await capture(42)).status === 200);
});
