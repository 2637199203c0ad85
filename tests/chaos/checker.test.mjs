import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { BUGS } from './bugs.mjs';
import { Checker } from './checker.mjs';

const SHARED = 256;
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

test('every planted bug still fits the source', () => {
  for (const { file, replace } of Object.values(BUGS)) {
    assert.ok(readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8').includes(replace), file);
  }
});
