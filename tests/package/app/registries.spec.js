// Two files run this, so that one would find the other's client if they shared any.

const first = require('mongo-locked');

test('a reset of the modules keeps the default client, and a new file has its own', async () => {
  const holder = String(Math.random());
  await first.connect('memory://', { holder });
  jest.resetModules();
  const second = require('mongo-locked');
  expect(second.LockError).toBe(first.LockError);
  expect(await second.withLock('x', () => first.getLockStatus('x'))).toBe(`locked by ${holder}`);
});
