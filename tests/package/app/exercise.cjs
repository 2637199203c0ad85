// Uses every path between JavaScript and the addon, and rejects if one misbehaves.

const assert = require('node:assert/strict');
const { connect, LockError, withLock, acquire, once, inspect, close } = require('mongo-locked');

module.exports = async function exercise() {
  await connect();
  const name = `order:${Math.random()}`;
  await withLock(name, async (lease) => {
    const { now, holders } = await inspect(name);
    assert.ok(now instanceof Date && holders[0] instanceof Object);
    assert.equal(holders[0].token, lease.token);
    const error = await acquire(name).catch((error) => error);
    assert.ok(error instanceof LockError && error instanceof Error);
    assert.equal(error.code, 'REENTERED');
  });

  const lease = await acquire(name, { maxHold: '2s' });
  await assert.rejects(acquire(name, { signal: AbortSignal.timeout(10) }), { name: 'TimeoutError' });
  await withLock(name, () => assert.equal(lease.signal.reason.code, 'LOST'));
  assert.deepEqual(await once(name, { every: '1h' }, () => 7), { ran: true, value: 7 });
  await close();
  return 'works';
};
