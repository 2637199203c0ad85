import { contendersOn } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge, mean, waitsOf } from '../statistics.mjs';
import { fasterThanEtcd, fasterThanPeers, race, withGrowth } from './shared.mjs';

const processes = 2;
const CALLERS_EACH = 16;

async function contend(remotes, extent) {
  const request = { name: freshName(), extent, hold: 1 };
  const replies = await Promise.all(remotes.map((remote) => remote.call('contend', request)));
  const turns = replies.flatMap(({ turns }) => turns);
  const ms = Math.max(...replies.map(({ ended }) => ended)) - Math.min(...turns.map(([asked]) => asked));
  return { units: turns.length, ms, waits: waitsOf(turns) };
}

export const hot = {
  id: 'hot',
  topology: 'replica set',
  title: `One hot name, ${processes * CALLERS_EACH} callers in ${processes} processes, replica set`,

  async compare(stage, pace) {
    const waiting = contendersOn('replica set').filter(({ waits }) => waits);
    const rows = await race(
      stage,
      waiting,
      { rounds: pace.rounds(5), processes },
      async (remotes, { isWarmUp }) => {
        const extent = { callers: CALLERS_EACH, ms: pace.size(isWarmUp ? 500 : 1500) };
        const { units, ms, waits, writes } = await stage.withWrites(() => contend(remotes, extent));
        const [meanWait, longestWait] = [mean(waits), Math.max(...waits)];
        return { value: (1000 * units) / ms, writes: writes / units || NaN, meanWait, longestWait };
      },
    );
    return {
      unit: 'grants/s',
      columns: { writes: 'Writes a grant', meanWait: 'Mean wait, ms', longestWait: 'Longest wait, ms' },
      rows,
      targets: [
        fasterThanPeers(rows, 5),
        fasterThanEtcd(rows, 2),
        judge(rows, 'writes a grant', ({ writes }) => writes, ['at most', 2]),
        judge(rows, 'longest wait against the mean', (row) => row.longestWait / row.meanWait, [
          'under',
          2,
          '×',
        ]),
      ],
    };
  },

  scale: {
    unit: 'grant',
    async run(stage, contender, factor, pace) {
      const remotes = await stage.start(contender, { processes });
      await contend(remotes, { callers: 2, count: pace.size(CALLERS_EACH) });
      const callers = CALLERS_EACH * factor;
      const count = pace.size(2 * CALLERS_EACH) * factor;
      const { units, ms, bytes } = await withGrowth(remotes, () => contend(remotes, { callers, count }));
      return { units, ms, bytes };
    },
  },
};
