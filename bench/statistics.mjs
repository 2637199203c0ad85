export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const mean = (values) => sum(values) / values.length;

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** The median of each figure over several rounds, and the range of the main one, `value`. */
export function summarize(rounds) {
  const column = (key) => rounds.map((round) => round[key]);
  return {
    ...Object.fromEntries(Object.keys(rounds[0]).map((key) => [key, median(column(key))])),
    range: [Math.min(...column('value')), Math.max(...column('value'))],
  };
}

/**
 * Measures each entrant once a round and summarizes its rounds, apart from a first one that warms up.
 * Each round starts one entrant later, so that none always follows the start of a round.
 */
export async function takeTurns(entrants, rounds, measure) {
  const results = entrants.map(() => []);
  for (let round = 0; round <= rounds; round++) {
    for (const offset of entrants.keys()) {
      const index = (round + offset) % entrants.length;
      const result = await measure(entrants[index], { isWarmUp: round === 0 });
      if (round > 0) results[index].push(result);
    }
  }
  return entrants.map(({ label, kind }, index) => ({ label, kind, ...summarize(results[index]) }));
}

/** The best row of a kind. */
export function best(rows, kind, { lowest = false } = {}) {
  return rows
    .filter((row) => row.kind === kind)
    .toSorted((a, b) => a.value - b.value)
    .at(lowest ? 0 : -1);
}

/** The waits of `[asked, granted, given up]` turns on one lock, which must not overlap. */
export function waitsOf(turns) {
  const ordered = turns.toSorted(([, a], [, b]) => a - b);
  if (ordered.some(([, granted], index) => index > 0 && granted < ordered[index - 1][2])) {
    throw new Error('Two callers held the lock at once');
  }
  return ordered.map(([asked, granted]) => granted - asked);
}

/** The most later arrivals that went before any one client. `served` has their numbers of arrival, in turn. */
export function mostPassed(served) {
  const passers = (number, turn) => served.slice(0, turn).filter((other) => other > number).length;
  return Math.max(0, ...served.map(passers));
}

/** The most of these times that any span of `ms` holds. A span includes its start and not its end. */
export function mostWithin(times, ms) {
  const sorted = times.toSorted((a, b) => a - b);
  let [first, most] = [0, 0];
  for (const [last, time] of sorted.entries()) {
    while (time - sorted[first] >= ms) first++;
    most = Math.max(most, last - first + 1);
  }
  return most;
}

const RELATIONS = {
  'at least': (value, bound) => value >= bound,
  'at most': (value, bound) => value <= bound,
  under: (value, bound) => value < bound,
};

/** One figure of each of our rows against its target. A figure that is missing does not meet it. */
export function judge(rows, what, figure, [relation, bound, unit = '']) {
  const verdicts = rows
    .filter(({ kind }) => kind === 'ours')
    .map((row) => ({ label: row.label, value: figure(row), met: RELATIONS[relation](figure(row), bound) }));
  return { what, relation, bound, unit, verdicts };
}

const MEBIBYTE = 2 ** 20;

/**
 * Whether time and memory grew no faster than the work, give or take a half. Resident memory moves in steps
 * of an allocator's choosing, so a smaller growth than a mebibyte counts as one.
 */
export function isLinear(usual, large) {
  const allowed = (1.5 * large.units) / usual.units;
  return (
    large.ms <= allowed * usual.ms && large.bytes <= allowed * Math.max(usual.bytes, MEBIBYTE) && !large.lost
  );
}
