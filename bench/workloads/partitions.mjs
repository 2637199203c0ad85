// Partitions: how soon they are even again after a change of processes, and what they cost at rest.

import { setTimeout as pause } from 'node:timers/promises';
import { now } from '../clock.mjs';
import { member, oursInNode } from '../contenders.mjs';
import { judge, median, sum } from '../statistics.mjs';

const common = { group: 'partitions', topology: 'one-member replica set', contenders: [oursInNode] };
const [PARTITIONS, TTL] = [64, 6000];
const PATIENCE = 120_000;

const askAll = (remotes, op, request) => Promise.all(remotes.map((one) => one.call(op, request)));

/** Long enough to see a further move, and random so that the next change falls anywhere between two polls. */
const rest = () => pause(2000 + 1000 * Math.random());

/** Waits until every partition has one owner and the shares are within one. */
async function untilEven(remotes, partitions) {
  for (const end = now() + PATIENCE; now() < end; await pause(250)) {
    const shares = await askAll(remotes, 'owned');
    const sizes = shares.map(({ length }) => length);
    const isCovered = sum(sizes) === partitions && new Set(shares.flat()).size === partitions;
    if (isCovered && Math.max(...sizes) - Math.min(...sizes) <= 1) return;
  }
  throw new Error('The partitions did not even out');
}

/** What follows from `change`, which leaves these members. */
async function aftermath(members, change) {
  const began = now();
  await change();
  await untilEven(members, PARTITIONS);
  await rest();
  await untilEven(members, PARTITIONS);
  const counts = await askAll(members, 'census');
  const starts = counts.flatMap((count) => count.starts);
  const errors = sum(counts.map((count) => count.errors));
  return { seconds: (Math.max(...starts) - began) / 1000, moves: starts.length, errors };
}

function summary(event, changes) {
  const times = changes.map(({ seconds }) => seconds);
  return {
    label: `${event} (Node)`,
    event,
    kind: 'ours',
    value: median(times),
    range: [Math.min(...times), Math.max(...times)],
    excess: Math.max(...changes.map(({ moves, fewest }) => moves / fewest)),
    errors: sum(changes.map(({ errors }) => errors)),
  };
}

export const rebalance = {
  ...common,
  id: 'rebalance',
  title: '64 partitions with a TTL of 6 s, as processes come and go',

  async compare(stage, pace) {
    const [three, options] = [
      await stage.start(member, { processes: 3 }),
      { partitions: PARTITIONS, ttl: TTL },
    ];
    await aftermath(three, () => askAll(three, 'join', options));

    const [joins, stops, kills] = [[], [], []];
    for (let round = 0; round < pace.rounds(3); round++) {
      for (const [ends, end] of [
        [stops, (remote) => remote.call('stop')],
        [kills, (remote) => remote.stop()],
      ]) {
        const newcomer = await stage.launch(member, three[0].uri);
        const fewest = PARTITIONS / 4;
        joins.push({
          fewest,
          ...(await aftermath([...three, newcomer], () => newcomer.call('join', options))),
        });
        // The oldest goes, so that every place in the order of members has its turn.
        const oldest = three.shift();
        three.push(newcomer);
        ends.push({ fewest, ...(await aftermath(three, () => end(oldest))) });
        await oldest.stop();
      }
    }
    const rows = [summary('one joins', joins), summary('one stops', stops), summary('one is killed', kills)];
    const [joined, stopped, killed] = rows;
    const within = (row, seconds) =>
      judge([row], `longest time until even when ${row.event}`, ({ range }) => range[1], [
        'at most',
        seconds,
        ' s',
      ]);
    const excess = Math.max(...rows.map((row) => row.excess));
    return {
      unit: 's until even',
      columns: { excess: 'Most moves against the fewest possible, ×', errors: 'Errors' },
      rows,
      targets: [
        within(joined, 3),
        within(stopped, 3),
        within(killed, TTL / 1000 + 3),
        judge([joined], 'moves against the fewest possible', () => excess, ['at most', 1.25, '×']),
      ],
    };
  },
};

export const idlePartitions = {
  ...common,
  id: 'idle-partitions',
  title: '4,096 partitions on 20 idle processes',

  async compare(stage, pace) {
    const [partitions, processes, seconds] = [pace.size(4096), 20, pace.size(30)];
    const remotes = await stage.start(member, { processes });
    const began = now();
    await askAll(remotes, 'join', { partitions });
    await untilEven(remotes, partitions);
    const untilFirstEven = (now() - began) / 1000;
    await pause(5000);
    await askAll(remotes, 'census');

    const { commands, writes } = await stage.countsDuring(seconds * 1000);
    const counts = await askAll(remotes, 'census');
    const rows = [
      {
        label: member.label,
        kind: 'ours',
        value: commands / seconds / processes,
        writes: writes / seconds / processes,
        untilFirstEven,
        wrong: sum(counts.map(({ starts, errors }) => starts.length + errors)),
      },
    ];
    return {
      unit: 'Commands/s from each',
      columns: {
        writes: 'Of which writes',
        untilFirstEven: 's until first even',
        wrong: 'Moves and errors at rest',
      },
      rows,
      targets: [judge(rows, 'commands a second from each', ({ value }) => value, ['under', 2])],
    };
  },
};
