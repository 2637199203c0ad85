import { contenders } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { fasterThanPeers, race, withGrowth } from './shared.mjs';

const TURN = 400;

/**
 * Acquires and releases of names that nobody has used. The usual size is `count` cycles. `warmUp` is the
 * milliseconds that the Node driver gets to fill its pool and be compiled.
 */
export function cycles({ id, topology, callers, warmUp, count, target }) {
  const run = (remote, extent) => remote.call('cycles', { name: freshName(), extent });

  return {
    id,
    topology,
    title: `${callers === 1 ? 'One caller' : `${callers} callers`}, fresh names, ${topology}`,

    async compare(stage, pace) {
      const rows = await race(
        stage,
        contenders,
        { rounds: pace.rounds(5) },
        async ([remote], { isWarmUp }) => {
          const turn = await stage.withWrites(() =>
            run(remote, { callers, ms: pace.size(isWarmUp ? warmUp : TURN) }),
          );
          return { value: (1000 * turn.count) / turn.ms, writes: turn.writes / turn.count };
        },
      );
      const columns = { writes: 'Writes a cycle' };
      return { unit: 'cycles/s', columns, rows, targets: [fasterThanPeers(rows, target)] };
    },

    scale: {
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
