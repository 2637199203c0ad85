// Any JavaScript value in any argument gives a result or INVALID_ARGUMENT, and nothing is coerced.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { connect, LockError } from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { inSeconds, twoClients } from './support.mjs';

const seed = Number(process.env.SEED ?? 20_261_225);

const trap = () => {
  throw new Error('trapped');
};
const revoked = Proxy.revocable({}, {});
revoked.revoke();

/** Made on demand, because fast-check itself cannot look at some of them. */
const AWKWARD = [
  ...[undefined, null, true, 0, -0, -1, 1.5, 999, 1000, 2 ** 32 + 5, 2 ** 53, 1e308, NaN, Infinity, 5n],
  ...['', '5', '5s', 'forever', '\0', '\ud800', '$x', 'x'.repeat(513), '9'.repeat(40), '2030-01-01'],
  ...[Symbol(), trap, [], ['x'], Array(2), Object('5s'), Object(5000), Buffer.from('x'), new Map(), /x/],
  ...[new Date(NaN), new Date(8.64e15), Object.create(Date.prototype), Object.create(AbortSignal.prototype)],
  ...[{ toString: () => '5s', valueOf: () => 5000, toJSON: () => 'x' }, Object.create(null), revoked.proxy],
  new Proxy({}, { get: trap, ownKeys: trap }),
  Object.defineProperty({}, 'ttl', { get: trap }),
  Object.defineProperty({}, 'ttl', {
    get() {
      throw revoked.proxy;
    },
  }),
].map((value) => () => value);

const anyValue = fc.oneof(
  fc.anything({ withBigInt: true, withBoxedValues: true, withDate: true, withMap: true, maxDepth: 1 }),
  fc.string({ unit: 'binary' }),
  fc.double(),
  fc.stringMatching(/^[0-9. ]{1,14}(ms|s|m|h|d|y|)$/),
);

const isText = (value) => typeof value === 'string' && value.isWellFormed();
const isFlag = (value) => typeof value === 'boolean';
const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
const isDuration = (value) => isText(value) || (typeof value === 'number' && value >= 0);
const isDate = (value) => value instanceof Date || isText(value) || typeof value === 'number';
const isObject = (value) => Object.prototype.toString.call(value) === '[object Object]';
const isHolder = (value) => isText(value) || isCount(value);
const optional = (fits) => (value) => value === undefined || fits(value);

const nothing = () => {};
const release = (lease) => lease?.release();
const close = (locks) => locks.close();
const drain = async (list) => {
  for await (const _ of list);
};

const option = (call, types) =>
  Object.entries(types).map(([key, fits]) => [key, optional(fits), (l, value) => call(l, { [key]: value })]);

/** Every argument: its name, what it may be if it is accepted, and a call with it. */
const ARGUMENTS = [
  ['uri', isText, (_, value) => connect(value === undefined ? null : value).then(close)],
  ['options', optional(isObject), (_, value) => connect('memory://', value).then(close)],
  ...option((_, options) => connect('memory://', options).then(close), {
    database: isText,
    collection: isText,
    holder: isText,
    timeout: isDuration,
    createIndexes: isFlag,
  }),
  ['name', isText, (locks, value) => locks.acquire(value).then(release)],
  ['name', (value) => [value].flat().every(isText), (locks, value) => locks.withLock(value, nothing)],
  ['name', isText, (locks, value) => locks.withLock(['x', value], nothing)],
  ['name', isText, (locks, value) => locks.once(value, { every: '1h' }, nothing)],
  ['name', isText, (locks, value) => locks.getLockStatus(value)],
  ['name', isText, (locks, value) => locks.inspect(value)],
  ['name', isText, (locks, value) => locks.releaseLock(value, 1)],
  ['name', isText, (locks, value) => locks.extendLock(value, inSeconds(60), 1)],
  ['name', isText, (locks, value) => locks.revoke(value, { token: 1 })],
  ['options', optional(isObject), (locks, value) => locks.tryAcquire('x', value).then(release)],
  ['options', optional(isObject), (locks, value) => drain(locks.list(value))],
  ...option((locks, options) => locks.withLock('x', options, nothing), {
    ttl: isDuration,
    wait: isDuration,
    maxHold: isDuration,
    signal: (value) => value instanceof AbortSignal,
    shared: isFlag,
    limit: isCount,
    reentrant: (value) => isFlag(value) || value === 'wait',
    holder: isText,
  }),
  ...option((locks, options) => locks.once('job', options, nothing), {
    every: isDuration,
    remember: (value) => isDuration(value) || value === trap,
  }),
  ...option((locks, options) => locks.forget('job', options), { token: isCount }),
  ...option((locks, options) => drain(locks.list(options)), { prefix: isText }),
  ...option((locks, options) => locks.revoke('x', { token: 1, ...options }), {
    token: isCount,
    now: isFlag,
    note: isText,
  }),
  ['body', () => false, (locks, value) => locks.withLock('x', {}, value === trap ? null : value)],
  ['expireAt', isDate, (locks, value) => locks.acquireLock('fixed', value, 1)],
  ['expireAt', isDate, (locks, value) => locks.extendLock('fixed', value, 1)],
  ['processId', isHolder, (locks, value) => locks.acquireLock('fixed', inSeconds(60), value)],
  ['processId', isHolder, (locks, value) => locks.releaseLock('fixed', value)],
];

async function check(locks, [name, fits, call], value) {
  // Called outside the `try`, so that throwing instead of rejecting fails the test.
  const outcome = call(locks, value);
  try {
    await outcome;
  } catch (error) {
    assert.ok(error instanceof LockError, error);
    // A valid `maxHold` of a tenth of a second may run out.
    if (error.reason === 'maxHold') return;
    assert.equal(error.code, 'INVALID_ARGUMENT', error.message);
    if (name !== 'options') assert.match(error.message, new RegExp(name, 'i'));
    return;
  }
  assert.ok(fits(value), `${name} was coerced`);
}

test('every awkward value in every argument', async (t) => {
  const [locks] = await twoClients(t);
  for (const argument of ARGUMENTS) for (const make of AWKWARD) await check(locks, argument, make());
});

test(`random values in every argument, from seed ${seed}`, async (t) => {
  const [locks] = await twoClients(t);
  const holds = (argument, value) => check(locks, argument, value);
  await fc.assert(fc.asyncProperty(fc.constantFrom(...ARGUMENTS), anyValue, holds), { seed, numRuns: 4000 });
});

test('a likely mistake gets a message that says what to write', async (t) => {
  const [locks] = await twoClients(t);
  const at = (expireAt) => () => locks.acquireLock('x', expireAt, 1);
  const taking = (options) => () => locks.acquire('x', options);
  for (const [attempt, message] of [
    [taking({ ttl: 60 }), /ttl is in milliseconds.*'60s'/],
    [taking({ ttl: '60' }), /ttl: "60" is not a duration/],
    [taking({ tll: 5000 }), /unknown option "tll"; the options are ttl, /],
    [taking({ every: '1h' }), /unknown option "every"/],
    [taking({ shared: true, limit: 2 }), /shared and limit/],
    [taking({ limit: 201 }), /limit must be 1 to 200/],
    [taking({ maxHold: '5ms' }), /maxHold must be at least 100ms/],
    ...[0, -1, NaN, Infinity, 2 ** 32 + 5].map((ttl) => [taking({ ttl }), /^ttl must be/]),
    [() => locks.once('x', {}, nothing), /once needs every or remember/],
    [() => locks.withLock([], nothing), /names must not be empty/],
    [() => locks.releaseLock('x', 2 ** 32), /processId must be/],
    [at(new Date(0)), /expireAt must be in the future, not 1970/],
    [() => at(inSeconds(0.05))(), /expireAt must be (at least 100ms|in the future)/],
    ...[60, 60_000].map((number) => [at(number), /too small to be a date.*Date.now\(\) \+ 60_000, or '60s'/]),
    [at(Math.round(Date.now() / 1000) + 60), /too small to be a date.*not seconds/],
    [at('60'), /expireAt must be .*a duration such as '60s'/],
    [taking({ reentrant: 'yes' }), /reentrant must be true, false or 'wait'/],
    [() => locks.once('x', { every: '1h', reentrant: true }, nothing), /once cannot be reentrant/],
    [at(inSeconds(31 * 86_400)), /expireAt must be at most 30 days/],
    ...['2999-01-01', '2999-01-01T00:00:00', '2999-02-30T00:00:00Z', 'May 1, 2999 UTC'].map((expireAt) => [
      at(expireAt),
      /expireAt must be a valid Date, or ISO 8601 text with a zone/,
    ]),
  ]) {
    await assert.rejects(attempt, { code: 'INVALID_ARGUMENT', message });
  }
  assert.equal(await locks.getLockStatus('x'), 'available');
});

test("a date's zone counts", async (t) => {
  const [locks] = await twoClients(t);
  const inThreeHours = inSeconds(3 * 3600).toISOString();
  for (const zone of ['+02:00', '+0200']) {
    await locks.acquireLock(zone, inThreeHours.replace('Z', zone), 1);
    const { now, holders } = await locks.inspect(zone);
    assert.equal(Math.round((holders[0].expiresAt - now) / 3_600_000), 1);
  }
});

test('expireAt may be a count of milliseconds since 1970, or a duration', async (t) => {
  const [locks] = await twoClients(t);
  for (const [name, inHours] of Object.entries({
    number: (hours) => Date.now() + hours * 3_600_000 + 0.5,
    duration: (hours) => `${hours * 60} min`,
  })) {
    const hoursLeft = async () => {
      const { now, holders } = await locks.inspect(name);
      return Math.round((holders[0].expiresAt - now) / 3_600_000);
    };
    assert.deepEqual([await locks.acquireLock(name, inHours(1), 1), await hoursLeft()], [true, 1]);
    assert.deepEqual([await locks.extendLock(name, inHours(2), 1), await hoursLeft()], [true, 2]);
  }
});

test('a body may not be or give a generator or a cursor, whose work would come after the release', async (t) => {
  const [locks] = await twoClients(t);
  function* plain() {
    yield assert.fail();
  }
  async function* asynchronous() {
    yield assert.fail();
  }
  // A cursor sends nothing until it is read.
  const cursor = () => new MongoClient('mongodb://127.0.0.1:1').db('shop').collection('orders').find();
  const generators = [plain, asynchronous, asynchronous.bind(null), () => asynchronous()];
  for (const body of [...generators, async () => plain(), async () => asynchronous(), cursor]) {
    const refusal = { code: 'INVALID_ARGUMENT', message: /body .*generator/ };
    await assert.rejects(locks.withLock('x', body), refusal);
    await assert.rejects(locks.once('x', { remember: '1h' }, body), refusal);
  }
  const { holders, last } = await locks.inspect('x');
  assert.deepEqual([holders, last], [[], null]);
});

test('a duration that could mean two things is refused, with both spellings', async (t) => {
  const [locks] = await twoClients(t);
  for (const [options, message] of [
    [{ remember: 60 }, /^remember .*'60s' or '60ms'/],
    [{ remember: 3600 }, /^remember .*'3600s' or '3600ms'/],
    [{ every: 86_400 }, /^every .*'86400s' or '86400ms'/],
    [{ remember: '1h', maxHold: 600 }, /^maxHold .*'600s' or '600ms'/],
    [{ remember: '1M' }, /^remember: .*"1 min" or "30 days"/],
    [{ remember: '1y 6M' }, /^remember: .*"6 min" or "180 days"/],
    [{ remember: '1h', wait: '2 M' }, /^wait: .*"2 min" or "60 days"/],
    [{ cron: '@every 1M' }, /"1 min" or "30 days"/],
  ]) {
    await assert.rejects(locks.once('x', options, assert.fail), { code: 'INVALID_ARGUMENT', message });
  }
  await assert.rejects(connect('memory://', { defaults: { maxHold: 600 } }), {
    message: /'600s' or '600ms'/,
  });
  assert.throws(() => locks.elect('x', { maxHold: 600 }, assert.fail), { message: /'600s' or '600ms'/ });
  assert.throws(() => locks.schedule('x', { cron: '@daily', catchUp: 60 }, assert.fail), /'60s' or '60ms'/);

  for (const [remember, ms] of [
    ['60ms', 60],
    [1500, 1500],
    ['1m', 60_000],
    ['1H30M', 5_400_000],
  ]) {
    await locks.once(`y${ms}`, { remember, wait: 50 }, () => {});
    const { last } = await locks.inspect(`y${ms}`);
    assert.equal(last.until - last.startedAt, ms);
  }
});
