import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { BUGS } from './bugs.mjs';
import { Checker, SHARED } from './checker.mjs';
import { History } from './history.mjs';
import { PARTITIONS, RATE, SPREAD, throttled } from './jobs.mjs';
import { judgeTicks, MEANT_TO_FAIL } from './ticks.mjs';

const hold = (from, to, token, rest) => ({ name: 'a', limit: 1, asked: 0, from, to, token, ...rest });
const pair = (from, to, token, rest) => hold(from, to, token, { limit: 2, ...rest });
const reader = (from, to, token) => hold(from, to, token, { limit: SHARED });
const run = (from, token, rememberedUntil) => hold(from, from + 1, token, { once: true, rememberedUntil });
const attempt = (from, tick, number, isMarked) =>
  hold(from, from + 1, from, { tick, attempt: number, attempts: 2, isMarked });

const histories = [
  ['turns', [hold(1, 2, 1), hold(3, 4, 2)], {}],
  ['an overlap', [hold(1, 3, 1), hold(2, 4, 2)], { exclusion: 1 }],
  ['two instants inside a long hold', [hold(1, 9, 1), hold(2, 2, 2), hold(5, 5, 3)], { exclusion: 2 }],
  ['an overlap on different names', [hold(1, 3, 1), hold(2, 4, 1, { name: 'b' })], {}],
  ['a fixed lease that overlaps', [hold(1, 3, 1), hold(2, 4, undefined)], { exclusion: 1 }],
  ['readers together', [reader(1, 5, 1), reader(2, 5, 2), reader(3, 5, 3)], {}],
  ['a writer among readers', [reader(1, 5, 1), hold(2, 3, 2)], { exclusion: 1 }],
  ['limits that disagree', [reader(1, 5, 1), pair(2, 3, 2)], { exclusion: 1 }],
  ['a full semaphore', [pair(1, 9, 1), pair(2, 3, 2), pair(4, 5, 3)], {}],
  ['limits that differ', [pair(1, 9, 1), hold(2, 5, 2, { limit: 3 })], {}],
  [
    'more holders than the lowest limit',
    [pair(1, 9, 1), ...[2, 3].map((n) => hold(n, 5, n, { limit: 3 }))],
    { limit: 1 },
  ],
  ['an overfull semaphore', [pair(1, 9, 1), pair(2, 5, 2), pair(4, 5, 3)], { limit: 1 }],
  ['weights that fit', [pair(1, 2, 1, { weight: 2 }), pair(3, 9, 2), pair(4, 5, 3)], {}],
  ['weights that do not fit', [pair(1, 9, 1, { weight: 2 }), pair(4, 5, 2)], { limit: 1 }],
  ['a lease that travels', [hold(1, 2, 7), hold(3, 4, 7, { resumed: true })], {}],
  [
    'a lease that is resumed twice at once',
    [hold(1, 4, 7, { resumed: true }), hold(3, 5, 7, { resumed: true })],
    { exclusion: 1 },
  ],
  [
    'a lease that is resumed after its successor',
    [hold(1, 2, 8), hold(3, 4, 7, { resumed: true })],
    { tokens: 1 },
  ],
  ['a token that falls', [hold(1, 2, 7), hold(3, 4, 6)], { tokens: 1 }],
  ['a token that repeats', [pair(1, 2, 7), pair(3, 4, 7)], { tokens: 1 }],
  ['sharers that start out of order', [pair(1, 5, 7), pair(2, 5, 6)], {}],
  ['a later sharer with a lower token', [pair(1, 5, 7), pair(3, 5, 6, { asked: 2 })], { tokens: 1 }],
  ['updates in turn', [hold(1, 2, 1, { wrote: 1 }), hold(3, 4, 2, { wrote: 3 })], {}, { a: 3 }],
  ['a lost update', [hold(1, 2, 1, { wrote: 1 }), hold(3, 4, 2, { wrote: 1 })], { fencing: 1 }, { a: 1 }],
  ['a last update that was overwritten', [hold(1, 2, 1, { wrote: 5 })], { fencing: 1 }, { a: 4 }],
  ['a job that runs again in time', [run(1, 1, 10), run(11, 2, 20)], {}],
  ['a job that runs again after a doubtful success', [run(1, 1), run(3, 2)], {}],
  ['a job that runs twice', [run(1, 1, 10), run(5, 2, 15)], { once: 1 }],
  ['ticks and their retries', [attempt(1, 10, 1), attempt(3, 10, 2, true), attempt(5, 20, 2)], {}],
  ['a tick that runs after its success', [attempt(1, 10, 1, true), attempt(3, 10, 2)], { ticks: 1 }],
  ['an attempt that runs twice', [attempt(1, 10, 1), attempt(3, 10, 1)], { ticks: 1 }],
  [
    'an attempt that is given back',
    [{ ...attempt(1, 10, 1), mayBeInterrupted: true }, attempt(3, 10, 1)],
    {},
  ],
  [
    'two attempts that are given back for one run',
    [{ ...attempt(1, 10, 2), mayBeInterrupted: true }, attempt(3, 10, 1)],
    { ticks: 1 },
  ],
  [
    'an only attempt that is given back',
    [{ ...attempt(1, 10, 1), attempts: 1, mayBeInterrupted: true }, attempt(3, 10, 1)],
    { ticks: 1 },
  ],
  ['an attempt too many', [attempt(1, 10, 3)], { ticks: 1 }],
  ['a tick that runs after a later one', [attempt(1, 20, 1), attempt(3, 10, 1)], { ticks: 1 }],
];

for (const [title, holds, expected, counters] of histories) {
  test(`the checker judges ${title}`, () => {
    const atOnce = new Checker();
    for (const each of holds.toReversed()) atOnce.add(each);
    atOnce.finish(counters);
    assert.deepEqual(atOnce.counts, expected);

    const stepwise = new Checker();
    for (const each of holds) {
      stepwise.add(each);
      stepwise.settle(each.from + 0.5);
    }
    stepwise.finish(counters);
    assert.deepEqual(stepwise.counts, expected);
  });
}

test('a hold that is reported after its horizon raises no false alarm', () => {
  const checker = new Checker();
  checker.add(hold(5, 6, 2, { wrote: 2, once: true, rememberedUntil: 9 }));
  checker.settle(7);
  checker.add(hold(1, 2, 1, { wrote: 1, once: true }));
  checker.finish({ a: 2 });
  assert.deepEqual(checker.counts, {});
});

const TERMINATED = { terminatedAt: 0 };
const told = (rest) => ({ name: 'a', tick: 10, attempt: 1, final: true, at: 0, ...rest });
const fault = (kind, target = 'w', from = 0) => ({ kind, target, from, to: from + 1 });

/** A run at the tick 10, with how its body ended and how the history has it. `null` is a body that never began. */
const ran = (ending, outcome, { body, ...seen } = {}) => ({
  body:
    ending === null
      ? undefined
      : { ending, from: 1, wasHeld: Boolean(ending), endedAt: 0, attempts: 2, life: {}, ...body },
  seen: { tick: 10, attempt: 1, outcome, wasLatest: true, ...seen },
});
const success = (rest) => ran('finished', 'succeeded', rest);
const failure = (rest) => ran('failed', 'failed', { error: MEANT_TO_FAIL, ...rest });
const interruption = (body, seen) =>
  ran('stopped', 'interrupted', { body: { heeds: 'returning', life: TERMINATED, ...body }, ...seen });
const death = (rest) => ran(undefined, 'died', rest);
const retry = success({ attempt: 2 });

/** The title, the runs, the rules that they break, and the rest of the ledger. A success at the tick 20 follows. */
const ledgers = [
  ['a success', [success()], []],
  ['a success of a body that stopped early', [ran('stopped', 'succeeded')], ['history']],
  ['a success of a body that failed', [ran('failed', 'succeeded')], ['history']],
  ['a success of a body that never began', [ran(null, 'succeeded')], ['history']],
  ['a run that is stored as another attempt', [success({ body: { attempt: 2 } })], ['history']],
  ['a failure and its retry', [failure(), retry], []],
  ['a failure without its message', [failure({ error: null }), retry], ['history']],
  ['a graceful stop that is stored as a failure', [ran('stopped', 'failed'), retry], ['history']],
  ['an interruption that nobody asked for', [interruption({ life: {} }), success()], ['history']],
  ['an interruption just as the body finished', [interruption({ ending: 'finished' }), success()], []],
  [
    'an interruption of a body that finished and never asked for its signal',
    [interruption({ ending: 'finished', heeds: undefined }), success()],
    ['history'],
  ],
  ['a death in the middle of a body', [death(), retry], []],
  ['a death of a run that had released', [death({ hasReleased: true }), retry], ['history']],
  ['a death for no reason', [ran('finished', 'died'), retry], ['history']],
  [
    'a death from a deploy',
    [ran('stopped', 'died'), retry],
    ['history'],
    { faults: [fault('deploy'), fault('terminate')] },
  ],
  ['a death from a pause', [ran('finished', 'died'), retry], [], { faults: [fault('stop')] }],
  ['a death from an outage', [ran('finished', 'died'), retry], [], { faults: [fault('crash', 'servers')] }],
  ['a death from a kill', [ran('finished', 'died', { body: { life: { killedAt: 1 } } }), retry], []],
  [
    'a death apart from the faults',
    [ran('finished', 'died'), retry],
    ['history'],
    { faults: [fault('stop', 'other'), fault('stop', 'w', 60_000)] },
  ],
  ['interruptions that use no attempt', [interruption(), interruption(), success()], []],
  ['an interruption that uses an attempt', [interruption(), retry], ['attempts']],
  ['a body that never began and uses an attempt', [ran(null, 'interrupted'), retry], ['attempts']],
  [
    'an interruption that was written after the retry began',
    [interruption({}, { wasLatest: false }), retry],
    [],
  ],
  ['a final report and a retry', [failure(), retry], ['reports'], { told: [told()] }],
  ['a final report that comes after the retry', [failure(), retry], [], { told: [told({ at: 2 })] }],
  ['a failure whose retry is overtaken', [failure()], [], { told: [told({ final: false })] }],
  ['a failure that is reported', [failure()], [], { told: [told()] }],
  ['a failure in silence', [failure()], ['silence']],
  ['a failure that is reported for another tick', [failure()], ['silence'], { told: [told({ tick: 0 })] }],
  ['a failure whose report a kill prevents', [failure({ body: { life: { killedAt: 1 } } })], []],
  [
    'a failure in silence, long before a kill',
    [failure({ body: { life: { killedAt: 60_000 } } })],
    ['silence'],
  ],
  ['a last interruption in silence', [interruption({ attempts: 1 })], ['silence']],
  ['a death that is reported', [death()], [], { told: [told({ code: 'FAILED' })] }],
  ['a death in silence', [death({ body: { life: { killedAt: 1 } } })], ['silence']],
  [
    'a death in silence after a failure that is reported',
    [failure(), death({ attempt: 2 })],
    ['silence'],
    { told: [told({ final: false })] },
  ],
  ['a missed tick that is reported', [success({ tick: 0 })], [], { told: [told({ attempt: null })] }],
  ['missed ticks in one report', [success({ tick: -10 })], [], { told: [told({ attempt: null, since: 0 })] }],
  [
    'missed ticks of which one is reported',
    [success({ tick: -10 })],
    ['silence'],
    { told: [told({ attempt: null })] },
  ],
  ['a missed tick in silence', [success({ tick: 0 })], ['silence']],
];

for (const [title, made, expected, rest] of ledgers) {
  test(`the checker judges ${title}`, () => {
    const [runs, stored] = [[], []];
    for (const [token, { body, seen }] of [...made, success({ tick: 20 })].entries()) {
      if (body) runs.push({ name: 'a', worker: 'w', token, tick: seen.tick, attempt: seen.attempt, ...body });
      stored.push({ name: 'a', token, ...seen });
    }
    const violations = judgeTicks({ runs, stored, told: [], faults: [], periods: { a: 10 }, ...rest });
    assert.deepEqual(
      violations.map(({ rule }) => rule),
      expected,
    );
  });
}

/** Starts are `[from, to, weight]`. The limit is 12 in 2,000 ms. */
const FULL = [0, 5, RATE.count + RATE.burst];
const rates = [
  ['a full span', [FULL], {}],
  ['a start too many', [[1990, 1995, 1], FULL], { rate: 1 }],
  ['many light starts', Array.from({ length: 13 }, (_, i) => [i * 150, i * 150 + 5, 1]), { rate: 1 }],
  ['a start in the next span', [FULL, [2000, 2005, 1]], {}],
  ['a start that may be in the next span', [FULL, [1990, 2005, 1]], {}],
  ['a start whose worker was stopped before it read its clock', [[-3000, 10, 1], FULL], {}],
  ['a start too many beside a wide one', [FULL, [1, 9000, 1], [10, 15, 1]], { rate: 1 }],
];

for (const [title, starts, expected] of rates) {
  test(`the checker judges ${title}`, () => {
    const history = new History({});
    for (const [from, to, weight] of starts) {
      history.listener({ name: 'w' }, throttled('throttle', 0, { weight }))({ start: { from, to } });
    }
    history.closeRate();
    assert.deepEqual(history.checker.counts, expected);
  });
}

const round = (worker, token, from, to, partition = 0) => [worker, { partition, tokens: [token], from, to }];
const update = (worker, token, wrote) => [worker, { partition: 0, tokens: [token], wrote }];

function hearSpread(events) {
  const history = new History({});
  const listeners = Object.fromEntries(['a', 'b'].map((name) => [name, history.listener({ name }, SPREAD)]));
  for (const [worker, event] of events) listeners[worker](event, {});
  return history;
}

const spreads = [
  ['a partition that moves', [round('a', 1, 1, 2), round('a', 1, 3, 4), round('b', 2, 5, 6)], {}],
  ['two partitions at once', [round('a', 1, 1, 4), round('b', 1, 2, 3, 1)], {}],
  ['two owners at once', [round('a', 1, 1, 1), round('b', 2, 2, 3), round('a', 1, 1, 4)], { exclusion: 1 }],
  ['two bodies in one process', [round('a', 1, 1, 4), round('a', 2, 2, 3)], { exclusion: 1 }],
  ['two owners with one token', [round('a', 1, 1, 2), round('b', 1, 3, 4)], { tokens: 1 }],
  [
    'an update that is lost in a move',
    [round('a', 1, 1, 2), update('a', 1, 1), round('b', 2, 3, 4), update('b', 2, 1)],
    { fencing: 1 },
  ],
  [
    'an update of a body that was never seen to hold',
    [round('a', 1, 1, 2), round('b', 2, 3, 4), update('b', 2, 1), update('a', 3, 2)],
    {},
  ],
  ['a spread that reports a strange error', [['a', { told: { code: 'INTERNAL' } }]], { errors: 1 }],
];

for (const [title, events, expected] of spreads) {
  test(`the checker judges ${title}`, () => {
    const { checker } = hearSpread(events);
    checker.finish({ [PARTITIONS[0]]: 2 });
    assert.deepEqual(checker.counts, expected);
  });
}

test('partitions have settled only if each has a live owner, and the shares are within one', () => {
  const flaw = (owners, time = 2) =>
    hearSpread([...owners].map((worker, i) => round(worker, 1, 1, 2, i))).owners.flaw(['a', 'b'], time);
  assert.equal(flaw('aaaabbb'), undefined);
  assert.equal(flaw('aaaaabb'), 'the shares are 5, 2');
  assert.equal(flaw('aaabbb'), 'outbox/6 has no owner');
  assert.equal(flaw('aaaabbb', 5000), 'outbox/0 has no owner');
});

test('every planted bug still fits the source', () => {
  for (const { file, replace } of Object.values(BUGS)) {
    assert.ok(readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8').includes(replace), file);
  }
});
