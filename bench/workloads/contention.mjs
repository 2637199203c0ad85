// How much of the time a contended lock is in use, beside a polling lock, over the whole space of fleets and locks.

import { oursInNode, rivals } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge, median, sum } from '../statistics.mjs';

export const SPACE = {
  kind: ['mutex', 'semaphore', 'weights', 'readers', 'readers and a writer'],
  /** Null is for ever. */
  wait: [0, 100, null],
  hold: [1, 20, 1000],
  size: [2, 20, 200],
  callers: [1, 10],
};

export const GOAL = 0.9;

/** Every combination of the values on these axes, with the last axis changing fastest. */
export const combinations = (...axes) =>
  axes.reduce(
    (cells, axis) => cells.flatMap((cell) => SPACE[axis].map((value) => ({ ...cell, [axis]: value }))),
    [{}],
  );

async function launch(stage, contender) {
  const [remote] = await stage.start(contender);
  await remote.call('connect', { size: Math.max(...SPACE.size) });
  return remote;
}

function summary(label, cells) {
  const ratios = cells.map(({ ratio }) => ratio);
  const misses = ratios.filter((ratio) => !(ratio >= GOAL)).length;
  const failed = sum(cells.map((cell) => cell.failed));
  return {
    label: `${label} (Node)`,
    kind: 'ours',
    value: median(ratios),
    worst: Math.min(...ratios),
    misses,
    failed,
  };
}

export const contention = (topology) => ({
  id: topology === 'standalone' ? 'use' : 'use-rs',
  group: 'contention',
  title: `Use of a contended lock, ${topology === 'standalone' ? topology : 'replica set'}`,
  topology,
  contenders: [oursInNode],

  async compare(stage, pace) {
    const [ours, polling] = [await launch(stage, rivals.ours), await launch(stage, rivals.polling)];
    const all = combinations(...Object.keys(SPACE));
    const cells = [];
    for (const cell of all.slice(0, pace.size(all.length))) {
      const times = { warmUp: cell.size > 100 ? 2000 : 500, window: Math.max(1000, 2 * cell.hold) };
      const contend = (remote) => remote.call('contend', { name: freshName(), ...cell, ...times });
      const [own, rival] = [await contend(ours), await contend(polling)];
      cells.push({ ...cell, ratio: own.use === rival.use ? 1 : own.use / rival.use, failed: own.failed });
    }
    const ofKind = (kind) => cells.filter((cell) => cell.kind === kind);
    const whole = summary(`All ${cells.length} cells`, cells);
    return {
      unit: "Median use against the polling lock's, ×",
      columns: { worst: 'Worst cell, ×', misses: `Cells under ${GOAL}×`, failed: 'Errors' },
      rows: [whole, ...SPACE.kind.map((kind) => summary(kind, ofKind(kind)))],
      targets: [
        judge([whole], "worst cell's use against polling", ({ worst }) => worst, ['at least', GOAL, '×']),
      ],
      cells,
    };
  },
});
