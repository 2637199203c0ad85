import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { chartOf } from './chart.mjs';
import { contentionChartOf } from './contention-chart.mjs';
import { PAGES } from './publish.mjs';
import { figuresOf, fillIn, scaleOf, targetsOf } from './report.mjs';
import { judge, median, mostPassed, mostWithin, takeTurns, waitsOf } from './statistics.mjs';
import { combinations, SPACE } from './workloads/contention.mjs';
import { withPurge } from './workloads/cycles.mjs';
import { fasterThanEtcd, fasterThanPeers } from './workloads/shared.mjs';

const rows = [
  { label: 'ours (Node)', kind: 'ours', value: 1999 },
  { label: 'ours (Rust)', kind: 'ours', value: 2000 },
  { label: 'slow', kind: 'peer', value: 500 },
  { label: '<fast>', kind: 'peer', value: 1000 },
  { label: 'bare', kind: 'floor', value: 4000 },
];
const result = { title: 'Race', unit: 'cycles/s', rows, targets: [fasterThanPeers(rows, 2)] };

test('a client is passed by the later arrivals that are served before it', () => {
  assert.deepEqual([[], [0, 1, 2], [1, 0, 3, 2], [1, 2, 3, 0]].map(mostPassed), [0, 0, 1, 3]);
});

test('the busiest span may begin anywhere, and leaves out its end', () => {
  const most = (times) => mostWithin(times, 1000);
  assert.deepEqual([[], [0, 1000, 2000], [1100, 0, 900, 1899, 2500]].map(most), [0, 1, 3]);
});

test('entrants take turns, and the warm-up does not count', async () => {
  const values = { a: [1e6, 9, 100, 10], b: [0, 3, 1, 2] };
  let order = '';
  const [a, b] = await takeTurns([{ label: 'a' }, { label: 'b' }], 3, ({ label }) => {
    order += label;
    return { value: values[label].shift() };
  });
  assert.equal(order, 'abbaabba');
  assert.deepEqual([a.value, a.range, b.value, b.range], [10, [9, 100], 2, [1, 3]]);
  assert.equal(median([10, 1, 2, 9]), 5.5);
});

test('a target is judged against the best peer, before rounding, and never met by a missing figure', () => {
  assert.match(targetsOf([result]), /at least 2× +\| 2×, \*\*missed\*\* \| 2×, met \|/);
  assert.match(
    targetsOf([{ title: '', targets: [judge(rows, '', () => NaN, ['under', 1])] }]),
    /–, \*\*missed/,
  );
  assert.match(figuresOf(result), /slow +\| 500 +\| 0.5×/);
  assert.match(figuresOf({ ...result, lowest: true }), /<fast> +\| 1,000 +\| 2×/);
});

test('overlapping turns spoil a measurement', () => {
  const first = [0, 1, 5];
  assert.deepEqual(waitsOf([[0, 6, 7], first]), [1, 6]);
  assert.throws(() => waitsOf([[0, 4, 7], first]), /at once/);
});

test('growth beyond the work, or a lost lease, is not linear', () => {
  const usual = { units: 100, ms: 50, bytes: 2e6 };
  const line = (change) => {
    const large = { units: 1000, ms: 500, bytes: 2e7, ...change };
    return scaleOf([{ title: '', scaled: [{ label: '', unit: 'lease', usual, large }] }]);
  };
  assert.match(line({ failed: true, ms: undefined }), /\*\*failed/);
  assert.match(line({}), /100 → 1,000 leases \| 0.5 → 0.5 \| 20,000 → 20,000 \| yes/);
  for (const change of [{ ms: 800 }, { bytes: 4e7 }, { lost: 1 }]) assert.match(line(change), /\*\*no\*\*/);
});

test('bars are in proportion', () => {
  const chart = chartOf([result]);
  const lengths = [...chart.matchAll(/class="(?:peer|floor)".* width="(\d+)"/g)].map(([, width]) =>
    Number(width),
  );
  assert.deepEqual(lengths, [60, 120, 480]);
  assert.doesNotMatch(chart, /<fast>/);
});

test('every cell of the contention chart has a square of its own, coloured by its ratio', () => {
  const ratios = [0.899, 0.2, Infinity];
  const cells = combinations(...Object.keys(SPACE)).map((cell, index) => ({
    ...cell,
    ratio: ratios[index] ?? 1,
  }));
  const chart = contentionChartOf([result, { title: 'Use', cells }]);
  const squares = [...chart.matchAll(/class="(met|near|far)" (x="\d+" y="\d+").*\n.*>(.+)</g)];
  assert.equal(new Set(squares.map(([, , place]) => place)).size, cells.length);
  assert.deepEqual(
    squares.slice(0, 4).map(([, grade, , text]) => `${grade} ${text}`),
    ['near 89', 'far 20', 'met 10×', 'met 100'],
  );
});

test('figures replace only what is between their markers', () => {
  const page = fillIn('a <!-- x -->old<!-- /x --> b', { x: '$&' });
  assert.equal(page, 'a <!-- x -->\n\n$&\n\n<!-- /x --> b');
  assert.throws(() => fillIn(page, { y: '' }), /no markers/);

  for (const [path, names] of Object.entries(PAGES)) {
    const docs = readFileSync(new URL(`../docs/${path}`, import.meta.url), 'utf8');
    for (const name of names) assert.doesNotThrow(() => fillIn(docs, { [name]: '' }));
  }
});

test('the time of the deletions is added to every cycle', () => {
  const row = withPurge({ label: 'ours', value: 1000, range: [500, 4000] }, 0.25);
  assert.deepEqual(row, { label: 'ours', value: 800, range: [1000 / 2.25, 2000], unpurged: 1000 });
});

test('etcd is not one of the peers', () => {
  const all = [...rows, { label: 'etcd', kind: 'etcd', value: 4000 }];
  const ratios = [fasterThanPeers, fasterThanEtcd].map((target) => target(all, 1).verdicts[1].value);
  assert.deepEqual(ratios, [2, 0.5]);
});
