// Collects what `ticks.mjs` judges: what bodies and `onError` say, and what the stored histories show meanwhile.

import { now } from './clock.mjs';
import { SCHEDULES } from './jobs.mjs';

export class Ledger {
  runs = [];
  stored = [];
  told = [];
  faults = [];
  periods = Object.fromEntries(SCHEDULES.map(({ names, period }) => [names[0], period]));
  #lastSeen = new Map();

  /** Gives the function that hears what `worker` says of a job with ticks. Its runs come one after another. */
  listener({ name: worker, runtime }, { kind, names: [name], attempts, heeds }) {
    const facts = { name, kind, worker, runtime, attempts, heeds, isCommand: runtime === 'CLI' };
    let run;
    return ({ told, ...event }, life) => {
      if (told) return this.told.push({ name, worker, ...told, since: firstMissed(told), at: now() });
      if (event.attempt) {
        run = { ...facts, life, ...event, tick: +new Date(event.tick) };
        this.runs.push(run);
      } else if (run) {
        Object.assign(run, event, event.ending && { endedAt: now() });
      }
    };
  }

  /** The name of the worker whose body is at work on `name`, if there is one. */
  runnerOf(name) {
    const run = this.runs.findLast((run) => run.name === name);
    return run && !run.ending && !run.life.hasEnded ? run.worker : undefined;
  }

  hasSucceededSince(name, time) {
    return this.stored.some((run) => run.name === name && run.outcome === 'succeeded' && run.tick > time);
  }

  /** Reads a history, which keeps only its last runs and changes its mind about some, and notes what is new. */
  async read(locks, name) {
    const runs = await locks.history(name);
    const hasReleased = runs[0]?.outcome === 'died' && (await provesRelease(locks, name, runs[0].token));
    for (const [index, { token, tick, attempt, outcome, error }] of runs.entries()) {
      const wasLatest = index === 0;
      const seen = { name, token, tick: +tick, attempt, outcome, error, wasLatest };
      const state = `${outcome} ${wasLatest && hasReleased}`;
      if (this.#lastSeen.get(`${name} ${token}`) === state) continue;
      this.#lastSeen.set(`${name} ${token}`, state);
      this.stored.push({ ...seen, hasReleased: wasLatest && hasReleased });
    }
  }
}

/** Ticks that were missed in a row are one report, whose `tick` is the last of them. */
function firstMissed({ message }) {
  const [, first] = /the ticks from (\S+) to/.exec(message) ?? [];
  return first && Date.parse(first);
}

/**
 * A lease that was not released is either still in the lock or its `previous`, until a later run clears that. The
 * second reading shows that there has been no later run.
 */
async function provesRelease(locks, name, token) {
  const { holders, previous } = await locks.inspect(name);
  if (holders.some((lease) => lease.token === token) || previous?.token >= token) return false;
  const [latest] = await locks.history(name);
  return latest.token === token && latest.outcome === 'died';
}
