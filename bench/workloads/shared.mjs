import { best, judge, sum, takeTurns } from '../statistics.mjs';

/** Gives each contender its workers, as `remotes`. */
export async function enter(stage, contenders, processes) {
  const entrants = [];
  for (const contender of contenders) {
    entrants.push({ ...contender, remotes: await stage.start(contender, { processes }) });
  }
  return entrants;
}

/** Starts every contender's workers, and has them take turns at `measure(remotes, { kind, isWarmUp })`. */
export async function race(stage, contenders, { rounds, processes }, measure) {
  const entrants = await enter(stage, contenders, processes);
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

export const fasterThanPeers = (rows, times) => fasterThan(best(rows, 'peer'), 'the best peer', rows, times);

export const fasterThanEtcd = (rows, times) => fasterThan(best(rows, 'etcd'), 'etcd', rows, times);

function fasterThan(rival, name, rows, times) {
  return judge(rows, `rate against ${name}`, ({ value }) => value / rival.value, ['at least', times, '×']);
}
