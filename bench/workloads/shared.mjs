import { best, judge, sum, takeTurns } from '../statistics.mjs';

/** Starts every contender's workers, and has them take turns at `measure(remotes, { kind, isWarmUp })`. */
export async function race(stage, contenders, { rounds, processes }, measure) {
  const entrants = [];
  for (const contender of contenders) {
    entrants.push({ ...contender, remotes: await stage.start(contender, { processes }) });
  }
  return takeTurns(entrants, rounds, (entrant, round) => measure(entrant.remotes, { ...entrant, ...round }));
}

/** Adds to the result of `work` how far the workers' resident memory rose at its peak. */
export async function withGrowth(remotes, work) {
  const total = async (figure) =>
    sum(await Promise.all(remotes.map(async (one) => (await one.memory())[figure])));
  const before = await total('resident');
  const result = await work();
  return { ...result, bytes: Math.max(0, (await total('peak')) - before) };
}

export function fasterThanPeers(rows, times) {
  const peer = best(rows, 'peer');
  return judge(rows, 'rate against the best peer', ({ value }) => value / peer.value, [
    'at least',
    times,
    '×',
  ]);
}
