import { contendersOn } from '../contenders.mjs';
import { timePurge, withoutMonitor } from '../purge.mjs';
import { freshName } from '../stage.mjs';
import { takeTurns } from '../statistics.mjs';
import { enter, fasterThanEtcd, fasterThanPeers, withGrowth } from './shared.mjs';

/**
 * Acquires and releases, of names that nobody has used or, with `reuse`, of one name for each caller. A turn lasts for
 * `turn` milliseconds, and the first for `warmUp`, in which the Node driver fills its pool and is compiled. With a `count`,
 * that many cycles are the usual size. The targets are multiples of the best peer's rate, and of etcd's.
 */
export function cycles({
  id,
  topology,
  callers,
  reuse = false,
  turn,
  warmUp,
  count,
  target,
  etcdTarget,
  group = 'cycles',
}) {
  const run = (remote, extent) => remote.call('cycles', { name: reuse ? 'own' : freshName(), extent, reuse });

  async function race(stage, pace) {
    const entrants = await enter(stage, contendersOn(topology));
    const totals = new Map();
    const rows = await takeTurns(entrants, pace.rounds(5), async ({ label, remotes }, { isWarmUp }) => {
      const extent = { callers, ms: pace.size(isWarmUp ? warmUp : turn) };
      const { count, ms, writes } = await stage.withWrites(() => run(remotes[0], extent));
      totals.set(label, (totals.get(label) ?? 0) + count);
      return { value: (1000 * count) / ms, writes: writes / count || NaN };
    });
    for (const [index, { kind, label, remotes }] of entrants.entries()) {
      // A name that is used again keeps its document.
      if (kind !== 'ours' || reuse) continue;
      const ms = await timePurge(stage.deployment, stage.locksOf(remotes[0]));
      rows[index] = withPurge(rows[index], ms / totals.get(label));
    }
    return rows;
  }

  return {
    id,
    topology,
    group,
    title: `${callers === 1 ? 'One caller' : `${callers} callers`}, ${reuse ? 'reused' : 'fresh'} names, ${topology}`,

    async compare(stage, pace) {
      const rows = await withoutMonitor(stage.deployment, () => race(stage, pace));
      const columns = { writes: 'Writes a cycle', ...(!reuse && { unpurged: 'Before the deletions' }) };
      const targets = [
        fasterThanPeers(rows, target),
        ...(etcdTarget ? [fasterThanEtcd(rows, etcdTarget)] : []),
      ];
      return { unit: 'cycles/s', columns, rows, targets };
    },

    scale: count && {
      unit: 'cycle',
      async run(stage, contender, factor, pace) {
        const [remote] = await stage.start(contender);
        // With few callers, or the usual crowd's memory would be there before it is measured.
        await run(remote, { callers: Math.ceil(callers / 16), ms: pace.size(warmUp / 2) });
        const extent = { callers: callers === 1 ? 1 : callers * factor, count: pace.size(count) * factor };
        return { units: extent.count, ...(await withGrowth([remote], () => run(remote, extent))) };
      },
    },
  };
}

/** A row of rates, as if each cycle had also waited `ms` for its document to be deleted. */
export function withPurge(row, ms) {
  const slowed = (rate) => 1000 / (1000 / rate + ms);
  return { ...row, value: slowed(row.value), range: row.range.map(slowed), unpurged: row.value };
}
