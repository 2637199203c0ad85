// Judges the starts of a rate. A start is `{ worker, weight, from, to }`, and happened between `from` and `to`.
//
// `to` is the caller's own reading of the clock, and `from` is a reading from before it was let go. So load or a pause can
// widen a start, which then fits in fewer spans, but cannot move it.

/** The most weight that is certain to have started within one `period`, and those starts. */
function fullestSpan(starts, period) {
  const sorted = starts.toSorted((a, b) => a.from - b.from);
  let fullest = { weight: 0, starts: [] };
  for (let first = 0, last = 0; first < sorted.length; first++) {
    const end = sorted[first].from + period;
    while (sorted[last]?.from < end) last++;
    const inside = sorted.slice(first, last).filter(({ to }) => to < end);
    const weight = inside.reduce((sum, { weight = 1 }) => sum + weight, 0);
    if (weight > fullest.weight) fullest = { weight, starts: inside };
  }
  return fullest;
}

/** Gives the weight of the fullest span, and the `violation` if that is too much. */
export function judgeStarts(starts, { count, period, burst }) {
  const { weight, starts: inside } = fullestSpan(starts, period);
  const describe = ({ worker, weight = 1, to }) =>
    `${weight} by ${worker} at ${Math.round(to - inside[0].from)} ms`;
  const violation =
    weight > count + burst
      ? `${weight} started within ${period} ms: ${inside.map(describe).join(', ')}`
      : undefined;
  return { weight, violation };
}
