// Judges the rule that a tick ends in a success or in a failure that somebody is told of, and that the history says
// what really happened. It compares four lists. Ticks are milliseconds since 1970, and other times are monotonic.
//
// `runs` is what bodies have said of themselves, as `{ name, worker, token, tick, attempt, attempts, life }` and:
// - `from`: when it began, if it was still held then
// - `ending`: `finished`, `failed`, or `stopped` early on its signal; with `wasHeld` and the time `endedAt`
// - `heeds`: the body has asked for its signal
// - `isCommand`: it ran under the command line
// A `life` is the run's process, with the times `terminatedAt` of a SIGTERM and `killedAt` of a SIGKILL, if any came.
//
// `stored` is every state in which a run was seen in a history, oldest first, as `{ name, token, tick, attempt,
// outcome, error }` and:
// - `wasLatest`: the history had no later run yet
// - `hasReleased`: it showed as `died`, though the lock proves that it had released
//
// `told` is what `onError` got, as `{ name, tick, attempt, final, code, at }`, with the first tick as `since` if it is
// about several. `faults` is as in the timeline.
//
// A body reports before it returns, and a pipe outlives its writer. So even a kill cannot hide how a body ended.

import { TTL } from './jobs.mjs';

export const MEANT_TO_FAIL = 'it was meant to fail';

/** None of these keeps a process from releasing, and a release is enough to tell how a run ended. */
const GENTLE_FAULTS = new Set(['terminate', 'deploy', 'slow-history', 'revoke']);

/** How long after its body a run can still be waiting to be reported, with a pause or a slow link in between. */
const REPORTING_TIME = 4 * TTL;

/** Gives the violations, as `{ rule, message }`. `periods` has the time between the ticks of each schedule, by name. */
export function judgeTicks({ runs, stored, told, faults, periods }) {
  const key = ({ name, token }) => `${name} ${token}`;
  const bodies = new Map(runs.map((run) => [key(run), run]));
  const sightings = stored.map((seen) => ({ ...seen, body: bodies.get(key(seen)) }));
  const lastWords = [...new Map(sightings.map((seen) => [key(seen), seen])).values()];
  lastWords.sort((a, b) => a.token - b.token);

  const judge = (rule, subjects, complaint) =>
    subjects.flatMap((subject) => {
      const message = complaint(subject);
      return message ? { rule, message: `${describe(subject)}: ${message}` } : [];
    });
  return [
    ...judge('history', sightings, falsehood),
    ...judge('history', lastWords, (seen) => falseDeath(seen, faults)),
    ...judge('attempts', sightings, (seen) => wastedAttempt(seen, lastWords)),
    ...judge('reports', told, (report) => falseFinal(report, runs)),
    ...judge('silence', endedTicks(lastWords, periods), (tick) => silence(tick, told)),
  ];
}

function falsehood({ outcome, error, tick, attempt, hasReleased, body }) {
  if (body && (body.tick !== tick || body.attempt !== attempt))
    return `its body was given attempt ${body.attempt} at ${body.tick}`;
  if (hasReleased) return 'it showed as died, though it had released';
  if (!isPossible(outcome, error, body))
    return `it is stored as ${outcome}${error ? ` (${error})` : ''}, but its body ${body ? (body.ending ?? 'never ended') : 'never began'}`;
}

function isPossible(outcome, error, body) {
  switch (outcome) {
    case 'succeeded':
      return body?.ending === 'finished';
    case 'failed':
      // A command that outstays its lease is killed by its watchdog, whatever it was about to do.
      if (error?.includes('paused or stalled')) return true;
      return body?.ending === 'failed' && error?.includes(body.isCommand ? 'exit code 1' : MEANT_TO_FAIL);
    case 'interrupted': {
      if (!body) return true;
      const hasDoneItsWork = body.ending === 'finished' && !body.heeds && !body.isCommand;
      return body.life.terminatedAt !== undefined && !hasDoneItsWork;
    }
    default:
      return true;
  }
}

/** A process that is killed, paused or cut off around the end of its run may never get its word through. */
function falseDeath({ outcome, body }, faults) {
  if (outcome !== 'died' || !body?.wasHeld) return;
  const [from, to] = [body.endedAt - TTL, body.endedAt + 2 * TTL];
  const hinders = ({ kind, target, ...fault }) =>
    !GENTLE_FAULTS.has(kind) &&
    [body.worker, 'servers'].includes(target) &&
    fault.from < to &&
    fault.to > from;
  if (!(body.life.killedAt < to) && !faults.some(hinders))
    return `it stays died, though its body ${body.ending} and nothing kept it from releasing`;
}

/** A run whose word comes only after the next has begun was counted as dead, so only `wasLatest` proves anything. */
function wastedAttempt({ name, token, tick, attempt, outcome, wasLatest, body }, lastWords) {
  if (outcome !== 'interrupted' || !wasLatest || body?.attempts === 1) return;
  const next = lastWords.find((other) => other.name === name && other.token > token);
  if (next?.tick === tick && next.attempt !== attempt)
    return `it was interrupted, and the next run was attempt ${next.attempt}`;
}

/** `FAILED` may be about a run that only looked dead, and that gave its attempt back when its pause was over. */
function falseFinal({ name, tick, attempt, final, code, at }, runs) {
  const isLater = (run) => run.name === name && run.tick === tick && run.attempt > attempt && run.from > at;
  if (final && code !== 'FAILED' && runs.some(isLater)) return 'it was reported as final, and tried again';
}

/** Every tick of each schedule, from the first that was attempted up to the last that succeeded. */
function endedTicks(lastWords, periods) {
  return Object.entries(periods).flatMap(([name, period]) => {
    const runs = lastWords.filter((run) => run.name === name);
    const end = runs.findLast((run) => run.outcome === 'succeeded')?.tick;
    const ticks = [];
    for (let tick = runs[0]?.tick; tick < end; tick += period)
      ticks.push({ name, tick, runs: runs.filter((run) => run.tick === tick) });
    return ticks;
  });
}

function silence({ name, tick, runs }, told) {
  if (runs.some(({ outcome }) => outcome === 'succeeded')) return;
  const { outcome, attempt, body } = runs.at(-1) ?? {};
  const isCovered = (report) =>
    report.name === name && (report.since ?? report.tick) <= tick && tick <= report.tick;
  // The next tick can overtake a retry that was still to be expected when the failure was reported.
  const tellsTheEnd = (report) => report.final || (outcome === 'failed' && report.attempt === attempt);
  if (told.some((report) => isCovered(report) && tellsTheEnd(report))) return;
  // A process writes its failure down and then reports it. After a kill in between, the others see a run that has
  // ended properly, and cannot know that nobody was told.
  if (outcome === 'failed' && body?.life.killedAt < body?.endedAt + REPORTING_TIME) return;
  return `nobody was told that it ended with ${runs.map(({ outcome }) => outcome).join(', ') || 'no run'}`;
}

function describe({ name, tick, attempt, body }) {
  const run = `${attempt ? `, attempt ${attempt}` : ''}${body ? ` on ${body.worker}` : ''}`;
  return `${name} at ${new Date(tick).toISOString()}${run}`;
}
