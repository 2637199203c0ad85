// A workload has an `id`, a `title` and a `topology`, and:
// - `compare(stage, pace)`, which gives `{ unit, columns, rows, targets }`: a row for each contender, whose
//   `value` is in `unit`, and the headings of the rows' other figures
// - optionally `scale`: `run(stage, contender, factor, pace)` does `factor` times the usual work in new
//   processes, and gives `{ units, ms, bytes }`
// - optionally `group`, a second name for `--only`, and `contenders`, if it does not need them all
//
// `pace.rounds(n)` and `pace.size(n)` are n, or less in a quick run.

import { membersApart } from '../deployments.mjs';
import { contention } from './contention.mjs';
import { cycles } from './cycles.mjs';
import { candidates, herd, mixes } from './fleet.mjs';
import { flatMemory, loading, macro } from './footprint.mjs';
import { growth } from './growth.mjs';
import { handOff } from './hand-off.mjs';
import { held } from './held.mjs';
import { hot } from './hot.mjs';
import { leaders } from './leaders.mjs';
import { busyNames, pending, releases, renewals, reset, slowLink, stall } from './load.mjs';
import { crontab, fullFleet, jobList } from './operating.mjs';
import { idlePartitions, rebalance } from './partitions.mjs';
import { decisions, saturation, waiters } from './rates.mjs';
import { schedules } from './schedules.mjs';
import { values } from './values.mjs';
import { wasmStart, ways } from './ways.mjs';

const alone = 'standalone';
const set = 'replica set';
const shards = { topology: 'two shards', group: 'shards' };
const single = { callers: 1, warmUp: 3000, turn: 500 };
const crowd = { callers: 256, warmUp: 1500, turn: 1000 };

export const workloads = [
  cycles({ id: 'single', topology: alone, ...single, count: 300, target: 1.5 }),
  cycles({ id: 'single-rs', topology: set, ...single, count: 30, target: 1 }),
  cycles({ id: 'single-2ms', topology: membersApart(2), ...single, turn: 1000, target: 1.4 }),
  cycles({
    id: 'single-10ms',
    topology: membersApart(10),
    ...single,
    turn: 1000,
    target: 1.7,
    etcdTarget: 1,
  }),
  cycles({ id: 'crowd', topology: alone, ...crowd, count: 2048, target: 5 }),
  cycles({ id: 'crowd-rs', topology: set, ...crowd, count: 2048, target: 2.5, etcdTarget: 1 }),
  cycles({ id: 'reuse', topology: alone, ...crowd, reuse: true, target: 5 }),
  cycles({ id: 'reuse-rs', topology: set, ...crowd, reuse: true, target: 2 }),
  hot,
  handOff({ id: 'hand-off-rs', topology: set }),
  handOff({ id: 'hand-off', topology: alone }),
  held({ id: 'held', topology: alone, mostCommands: 20, scales: true }),
  loading,
  ways,
  wasmStart,
  flatMemory,
  values,
  macro,
  stall,
  releases,
  busyNames,
  reset,
  renewals,
  slowLink,
  pending,
  ...[contention, herd, candidates, mixes, schedules, leaders].flatMap((workload) => [
    workload(alone),
    workload('one-member replica set'),
  ]),
  fullFleet,
  jobList,
  crontab,
  cycles({ id: 'crowd-shards', ...shards, ...crowd, target: 3 }),
  cycles({ id: 'reuse-shards', ...shards, ...crowd, reuse: true, target: 3 }),
  held({ id: 'held-shards', ...shards, mostCommands: 40 }),
  schedules(shards.topology, { id: 'schedules-shards', ...shards, size: 2000, seconds: 3 }),
  growth,
  saturation,
  decisions({ id: 'decide-crowd', ...crowd, target: 10 }),
  decisions({ id: 'decide-single', ...single, target: 1 }),
  waiters,
  rebalance,
  idlePartitions,
];
