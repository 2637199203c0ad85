import { setTimeout as pause } from 'node:timers/promises';
import { contendersOn } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { best, judge, median } from '../statistics.mjs';
import { race, withGrowth } from './shared.mjs';

const processes = 2;
const PER_TURN = 12;

/** Random, so that a release falls anywhere between two polls. */
const shortWait = () => pause(30 + 20 * Math.random());

/** Passes a lock back and forth, timing each from the call of `release` to the other process's grant. */
async function handOffs([holder, waiter], count) {
  const name = freshName();
  const times = [];
  await holder.call('acquire', { name });
  while (times.length < count) {
    const [{ granted }, { asked }] = await Promise.all([
      waiter.call('acquire', { name }),
      shortWait().then(() => holder.call('release')),
    ]);
    if (granted < asked) throw new Error('A waiter was granted a lock that was still held');
    times.push(granted - asked);
    [holder, waiter] = [waiter, holder];
  }
  await holder.call('release');
  return times;
}

/** Times single inserts after the same pause, since a server that has been idle answers more slowly. */
async function writes([remote], count) {
  const times = [];
  while (times.length < count) {
    await shortWait();
    const { asked, granted } = await remote.call('acquire', { name: freshName() });
    times.push(granted - asked);
  }
  return times;
}

export function handOff({ id, topology }) {
  const contenders = contendersOn(topology);
  const entrants = [
    ...contenders.filter(({ waits }) => waits),
    ...contenders
      .filter(({ kind }) => kind === 'floor')
      .map((floor) => ({ ...floor, label: floor.label.replace('bare driver', 'one durable write') })),
  ];

  return {
    id,
    topology,
    title: `Hand-off between processes, ${topology}`,

    async compare(stage, pace) {
      const rows = await race(
        stage,
        entrants,
        { rounds: pace.rounds(5), processes },
        async (remotes, { kind }) => ({
          value: median(await (kind === 'floor' ? writes : handOffs)(remotes, pace.size(PER_TURN))),
        }),
      );
      const write = best(rows, 'floor', { lowest: true }).value;
      const target =
        topology === 'standalone'
          ? judge(rows, 'median', ({ value }) => value, ['under', 15, ' ms'])
          : judge(rows, 'median against one durable write', ({ value }) => value / write, [
              'at most',
              2,
              '×',
            ]);
      return { unit: 'ms', lowest: true, rows, targets: [target] };
    },

    scale: {
      unit: 'hand-off',
      async run(stage, contender, factor, pace) {
        const remotes = await stage.start(contender, { processes });
        await handOffs(remotes, 4);
        const units = pace.size(PER_TURN) * factor;
        return withGrowth(remotes, async () => ({
          units,
          ms: units * median(await handOffs(remotes, units)),
        }));
      },
    },
  };
}
