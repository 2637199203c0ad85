// Shared values: what every caller gets, for how long, and at what cost.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect } from 'mongo-locked';
import { ObjectId } from 'mongodb';
import { proxy, standalone, until } from '../../rig/index.mjs';
import { deferred } from '../../rig/until.mjs';
import {
  aborted,
  failureOf,
  inTestStore,
  outcomesOf,
  PATIENT,
  refused,
  reportsOf,
  throwing,
  twoClients,
} from './support.mjs';

const SHARE = { remember: '1h', share: true };
const MEGABYTE = 2 ** 20;

test('everyone gets a copy of the JSON form, with the token of the run that made it', async (t) => {
  const [a, b] = await twoClients(t);
  const id = new ObjectId();
  const value = { at: new Date(0).toJSON(), id: id.toHexString(), bytes: { type: 'Buffer', data: [120] } };
  let token;
  const own = await a.once('x', SHARE, (lease) => {
    token = lease.token;
    return { at: new Date(0), id, bytes: Buffer.from('x'), absent: undefined };
  });
  assert.deepEqual(own, { ran: true, value, token });
  const others = await Promise.all([a, b, b].map((locks) => locks.once('x', SHARE, assert.fail)));
  assert.deepEqual(others, Array(3).fill({ ran: false, reason: 'done', value, token }));
  assert.equal(new Set([own, ...others].map((result) => result.value.bytes)).size, 4);
});

test('a result that is no JSON marks nothing, and any JSON comes back', async (t) => {
  const [a, b] = await twoClients(t);
  const cycle = {};
  cycle.self = cycle;
  for (const value of [
    undefined,
    1n,
    cycle,
    [new Map()],
    new Response(),
    { a: Promise.resolve() },
    { n: NaN },
    { at: new Date(NaN) },
    'x'.repeat(MEGABYTE - 1),
    'é'.repeat(MEGABYTE / 2),
  ]) {
    const error = await failureOf(a.once('x', SHARE, () => value));
    assert.deepEqual([error.code, 'value' in error, error.value === value], ['INVALID_ARGUMENT', true, true]);
  }
  const hostile = JSON.parse('{ "$set": { "a.b": "\\ud800" }, "__proto__": 1 }');
  const largest = [
    'x'.repeat(MEGABYTE - 2),
    Array(MEGABYTE / 2 - 1).fill(0),
    { k: 'x'.repeat(MEGABYTE - 8) },
  ];
  for (const value of [null, 0, '', false, hostile, ...largest]) {
    const { token, ...result } = await a.once('x', SHARE, () => value);
    assert.deepEqual(result, { ran: true, value });
    assert.deepEqual(await b.once('x', SHARE, assert.fail), { ran: false, reason: 'done', value, token });
    assert.deepEqual(await b.once('x', { remember: '1h' }, assert.fail), { ran: false, reason: 'done' });
    assert.equal(await b.forget('x'), true);
  }
});

test('a result that is far too large is refused before its JSON is built', async (t) => {
  const [a] = await twoClients(t);
  const toJSON = t.mock.method(Buffer.prototype, 'toJSON', () => 'too late');
  const tripwire = { toJSON };
  const buffer = Buffer.alloc(30 * MEGABYTE);
  for (const value of [
    buffer,
    { deep: [{ buffer }] },
    { toJSON: () => [buffer] },
    [new Float64Array(4 * MEGABYTE)],
    ['x'.repeat(30 * MEGABYTE), tripwire],
    { ['k'.repeat(2 * MEGABYTE)]: 1, tripwire },
    { list: Object.assign(Array(2 ** 30), [tripwire]) },
    [...Array(100).fill('x'.repeat(100_000)), tripwire],
  ]) {
    const { code, message } = await failureOf(a.once('x', SHARE, () => value));
    assert.equal(code, 'INVALID_ARGUMENT');
    assert.match(message, /must be at most 1048576 bytes/);
  }
  assert.equal(toJSON.mock.callCount(), 0);
});

test('callers wait for the value unless they give a wait', async (t) => {
  const { store, client } = inTestStore(t);
  const [a, b] = [client(), client({ defaults: { wait: 0 } })];
  const computed = deferred();
  const first = a.once('x', SHARE, () => computed.promise);
  await store.advance(0);
  const others = [a, b].map((locks) => locks.once('x', SHARE, assert.fail));
  assert.deepEqual(await b.once('x', { ...SHARE, wait: 0 }, assert.fail), { ran: false, reason: 'busy' });
  await store.advance('5 min');
  computed.resolve(5);
  await store.advance('1s');
  const values = (await Promise.all([first, ...others])).map(({ value }) => value);
  assert.deepEqual(values, [5, 5, 5]);
});

test('a value is shared for one tick of cron or every, however often its body fails', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  for (const ticks of [{ cron: '@hourly' }, { every: '1h' }]) {
    const get = (body) => locks.once('x', { ...ticks, share: true }, body);
    for (let run = 0; run < 5; run++) await assert.rejects(get(throwing(new Error('down'))), /down/);
    const { value } = await get((_, { tick }) => tick);
    await store.advance('59 min');
    assert.equal((await get(assert.fail)).value, value);
    await store.advance('1 min');
    assert.equal(new Date((await get((_, { tick }) => tick)).value) - new Date(value), 3_600_000);
    await store.advance('1h');
  }
  await assert.rejects(
    locks.once('x', { every: '1h', share: true, attempts: 2 }, assert.fail),
    refused(/attempts/),
  );
});

test('a value that its body cut short, because close signalled it, is not shared', async (t) => {
  const [a, b] = await twoClients(t);
  const started = deferred();
  const call = a.once('x', SHARE, ({ signal }) => {
    started.resolve();
    return aborted(signal).then(() => 'partial');
  });
  await started.promise;
  await Promise.all([a.close(), call]);
  assert.equal((await b.once('x', SHARE, () => 'whole')).value, 'whole');
});

test('force replaces the value, and forget beats a fill that is under way', async (t) => {
  const [a, b] = await twoClients(t);
  await a.once('x', SHARE, () => 1);
  const { token } = await a.once('x', { ...SHARE, force: true }, () => 2);
  assert.deepEqual(await b.once('x', SHARE, assert.fail), { ran: false, reason: 'done', value: 2, token });

  const stale = await a.once('y', SHARE, () => b.forget('y').then(() => 'stale'));
  assert.deepEqual([stale.value, (await b.once('y', SHARE, () => 'fresh')).value], ['stale', 'fresh']);
});

test('many callers that forget one token cause one refresh', async (t) => {
  const [a, b] = await twoClients(t);
  let refreshes = 0;
  const get = (locks) => locks.once('x', SHARE, () => ++refreshes);
  const { token } = await get(a);
  assert.equal(await a.forget('x', { token }), true);
  await get(a);
  assert.equal(await b.forget('x', { token }), false);
  assert.deepEqual([(await get(b)).value, refreshes], [2, 2]);
  await assert.rejects(a.forget('x', { token: '7' }), refused(/^token must be/));
  await assert.rejects(a.forget('x', token), refused(/^options must be an object/));
});

test('remember may be for ever', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  const ran = async (name, remember) => (await locks.once(name, { remember }, () => {})).ran;
  const all = () => Promise.all([ran('a', 'forever'), ran('b', Infinity), ran('c', () => 'forever')]);
  assert.deepEqual(await all(), [true, true, true]);
  await store.advance('100 years');
  assert.deepEqual(await all(), [false, false, false]);
  assert.ok((await locks.inspect('a')).last.until > new Date('2199-01-01'));
});

test('remember may depend on what the body returned', async (t) => {
  const { store, client } = inTestStore(t);
  const locks = client();
  for (const share of [true, false]) {
    const name = `shared: ${share}`;
    const remember = ({ life }) => life.getTime();
    const ran = async (ms) =>
      (await locks.once(name, { remember, share }, () => ({ life: new Date(ms) }))).ran;
    assert.deepEqual([await ran(0), await ran(-5), await ran(250), await ran(0)], [true, true, true, false]);
    await store.advance(250);
    assert.equal(await ran(600_000), true);
    await store.advance(599_999);
    assert.equal(await ran(0), false);
    await store.advance(1);
    assert.equal(await ran(0), true);
  }
});

test('a remember that throws or gives no duration fails the run', async (t) => {
  const locks = inTestStore(t).client();
  const call = (remember) => locks.once('x', { remember, share: true, history: true }, () => 'token');
  const thrown = new Error('no expiry');
  await assert.rejects(
    call(() => assert.fail(thrown)),
    thrown,
  );
  for (const [result, message] of [
    [3600, /3600 looks like seconds/],
    [undefined, /the result of remember must be a duration/],
    [NaN, /the result of remember must be a duration/],
    [Promise.resolve('1h'), /the result of remember must be a duration/],
    ['soon', /remember: "soon" is not a duration/],
  ]) {
    await assert.rejects(
      call(() => result),
      refused(message),
    );
  }
  assert.deepEqual(await outcomesOf(locks, 'x'), Array(6).fill('failed'));
  assert.equal((await call(() => '1h')).ran, true);
});

test('a hit is one read', async (t) => {
  const server = await standalone();
  const link = await proxy(server);
  const locks = await connect(link.uri('hits'), { ...PATIENT, createIndexes: false });
  t.after(() => locks.close().finally(() => link.stop().then(() => server.stop())));
  for (const options of [{ remember: '1h' }, { remember: () => '1h' }, { every: '3650 days' }]) {
    const name = crypto.randomUUID();
    const get = () => locks.once(name, { ...options, share: true }, () => 7);
    await get();
    link.takeCommands();
    for (let hit = 0; hit < 5; hit++) assert.equal((await get()).ran, false);
    const commands = link.takeCommands().map(({ name }) => name);
    assert.equal(commands.length, 5, `${commands}`);
    assert.deepEqual(
      commands.filter((name) => !['find', 'aggregate'].includes(name)),
      [],
    );
  }
});

test('1,000 callers of 1 MB are served in a small heap, and the text leaves the addon once', async () => {
  const main = async ({ connect, once, report }) => {
    const { createRequire } = await import('node:module');
    const port = createRequire(`${process.cwd()}/`)('./npm/dist/bridge/calls.js').port;
    await connect('memory://');
    let crossed = 0;
    for (const method of ['receive', 'sharedValue']) {
      const original = port()[method];
      port()[method] = (...args) => {
        const text = original.apply(port(), args);
        crossed += text.length;
        return text;
      };
    }
    const value = 'x'.repeat(1_000_000);
    const isServed = async () =>
      (await once('x', { remember: '1h', share: true }, () => value)).value.length === value.length;
    for (const pause of [0, 300]) {
      crossed = 0;
      const calls = Promise.all(Array.from({ length: 1000 }, isServed));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pause);
      report({ served: (await calls).filter(Boolean).length, copies: Math.floor(crossed / value.length) });
    }
  };
  const reports = await reportsOf(main, { flags: ['--max-old-space-size=128'] });
  assert.deepEqual(reports, Array(2).fill({ served: 1000, copies: 1 }));
});

test('a delivery that fails rejects its calls, and strands no grant', async (t) => {
  const [a, b] = await twoClients(t);
  const { parse } = JSON;
  const { mock } = t.mock.method(JSON, 'parse', (text) => {
    if (!text.includes('"undelivered"')) return parse(text);
    mock.restore();
    throw new RangeError('out of memory');
  });
  await assert.rejects(a.withLock('undelivered', assert.fail), {
    code: 'UNAVAILABLE',
    message: /out of memory/,
  });
  await until(async () => (await b.getLockStatus('undelivered')) === 'available');
  assert.equal(await a.withLock('undelivered', () => 'ran'), 'ran');
});
