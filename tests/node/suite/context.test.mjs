// A schedule or an election outlives the request that starts it, so it must have nothing of that request's async context.

import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { test } from 'node:test';
import { inTestStore, reportsOf } from './support.mjs';

const request = new AsyncLocalStorage();

test('no run and no onError has the context of the request that started it, or of an earlier run', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  const seen = { schedule: [], election: [], onError: [] };
  const look = (who) => {
    seen[who].push(request.getStore());
    request.enterWith(who);
  };
  const failingAs = (who) => () => {
    look(who);
    throw new Error('again');
  };
  const onError = () => look('onError');
  request.run('transaction', () => {
    locks.schedule('job', { cron: '@every 1s', attempts: 1, onError }, failingAs('schedule'));
    locks.elect('leader', { onError }, failingAs('election'));
  });
  await request.run('bystander', () => store.advance('5s'));
  for (const contexts of Object.values(seen)) assert.deepEqual(contexts.slice(0, 2), [undefined, undefined]);
  assert.deepEqual(new Set(Object.values(seen).flat()), new Set([undefined]));
});

test('nor that of a request in which the package was loaded and connected', async () => {
  const main = async ({ report }) => {
    const { AsyncLocalStorage } = await import('node:async_hooks');
    const { createRequire } = await import('node:module');
    const request = new AsyncLocalStorage();
    request.run('transaction', () => {
      const { close, elect, schedule } = createRequire(`${process.cwd()}/`)('mongo-locked');
      const look = (who) => report({ [who]: request.getStore() ?? 'clean' });
      const onError = () => {
        look('onError');
        close();
      };
      elect('leader', async ({ signal }) => {
        look('election');
        signal.addEventListener('abort', () => look('listener'));
        schedule('job', { cron: '@every 100ms', onError }, () => Promise.reject(look('schedule')));
        await new Promise((resolve) => signal.addEventListener('abort', resolve));
      });
    });
  };
  const reports = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' }, imports: false });
  const clean = { election: 'clean', schedule: 'clean', onError: 'clean', listener: 'clean' };
  assert.deepEqual(Object.assign({}, ...reports), clean);
});

test('the body of once or withLock keeps the context of its caller', async (t) => {
  const locks = inTestStore(t).client();
  const look = () => request.getStore();
  const seen = await request.run('transaction', async () => [
    await locks.withLock('x', look),
    (await locks.once('x', { cron: '@hourly' }, look)).value,
  ]);
  assert.deepEqual(seen, ['transaction', 'transaction']);
});
