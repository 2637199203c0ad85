// What JavaScript adds to spreads. The contract suite has the rest.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { aborted, inTestStore, refused, reportsOf } from './support.mjs';

test('three processes own a third each, and a body that throws as it is moved has had no error', async (t) => {
  const { store, client } = inTestStore(t);
  const [clients, errors, stopping] = [[client(), client(), client()], [], new AbortController()];
  const spreads = clients.map((locks, index) =>
    locks.spread(
      'x',
      { partitions: 64, onError: (error) => errors.push(error), signal: index ? undefined : stopping.signal },
      async ({ name, signal }, partition) => {
        assert.equal(name, `x/${partition}`);
        throw await aborted(signal);
      },
    ),
  );
  const loads = async () => {
    await store.advance('3s');
    return spreads.map(({ owned }) => owned.length);
  };
  assert.deepEqual((await loads()).sort(), [21, 21, 22]);
  stopping.abort();
  assert.deepEqual(await loads(), [0, 32, 32]);
  await clients[1].drain();
  assert.deepEqual(await loads(), [0, 0, 64]);
  assert.deepEqual(errors, []);
});

test('an outage is reported once for all partitions, and a failure with its partition', async (t) => {
  const { store, client } = inTestStore(t);
  const told = [];
  const onError = (error, { name }) => told.push(`${name} ${error.code ?? error}`);
  const spread = client().spread('x', { partitions: ['eu', 'us'], onError }, ({ signal }, partition) =>
    partition === 'us' && told.length === 0 ? Promise.reject('failed') : aborted(signal),
  );
  await store.advance('3s');
  assert.deepEqual([spread.owned, told.splice(1), told], [['eu', 'us'], [], ['x/us failed']]);
  store.outage(true);
  await store.advance('50s');
  assert.deepEqual([spread.owned, told.slice(1).sort()], [[], ['x UNAVAILABLE', 'x/eu LOST', 'x/us LOST']]);
  store.outage(false);
  await store.advance('40s');
  assert.deepEqual(spread.owned, ['eu', 'us']);
});

test('stop waits for every body, but not inside one of them', async (t) => {
  const { store, client } = inTestStore(t);
  const [events, go] = [[], new AbortController()];
  const spread = client().spread('x', { partitions: 2 }, async ({ signal }, partition) => {
    if (partition === '0') await aborted(go.signal).then(spread.stop);
    else await aborted(signal).then(() => sleep(20));
    events.push(partition);
  });
  await store.advance('1s');
  go.abort();
  await spread.stop();
  assert.deepEqual(events, ['0', '1']);
});

test('bad partitions are thrown at once', (t) => {
  const locks = inTestStore(t).client();
  const refusals = [
    [undefined, /partitions must be a whole number or an array of strings, not undefined/],
    ['64', /not this string/],
    [0, /must number 1 to 4096, not 0/],
    [Array(5000).fill('a'), /must number 1 to 4096, not 5000/],
    [[1, 2], /each partition must be a string, not 1/],
    [['a', ''], /an empty name/],
    [['a', 'b', 'a'], /has "a" twice/],
  ];
  for (const [partitions, message] of refusals)
    assert.throws(() => locks.spread('x', { partitions }, assert.fail), refused(message));
});

test('a spread of the default client keeps its program alive until that closes', async () => {
  const main = ({ spread, close, report }) => {
    spread('x', { partitions: 1 }, async ({ signal }, partition) => {
      setTimeout(close, 50).unref();
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      report(partition);
    });
  };
  assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } }), ['0']);
});
