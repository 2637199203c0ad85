// Turns what the workers report into holds for the checker, totals for the summary, and a window to draw.

import { Checker } from './checker.mjs';
import { now } from './clock.mjs';

const SHARED = 256;
const EXPECTED = new Set(['OK', 'BUSY', 'LOST', 'UNAVAILABLE', 'KILLED']);

/** A hold is known when its job ends, and no job lasts this long. */
const HORIZON = 90_000;

/** The server rounds to milliseconds, and its clock may be slewed. */
const ROUNDING = 5;

export class History {
  checker = new Checker();
  totals = { grants: {}, runtimes: {}, outcomes: {}, faults: {}, updates: 0, successes: 0, attempts: 0 };
  #settledAt = now();

  /** Keeps the holds and faults between `from` and `to` for the timeline. */
  constructor({ from, to }) {
    this.window = { from, to, holds: [], faults: [] };
  }

  addJob(worker, asked, job) {
    count(this.totals.outcomes, job.outcome);
    if (!EXPECTED.has(job.outcome) && !job.message?.includes('it was meant to fail')) {
      this.checker.report('errors', `${worker.name}, ${job.kind}: ${job.outcome}: ${job.message}`);
    }
    for (const hold of job.from === undefined ? [] : holdsOf(worker, asked, job)) {
      count(this.totals.grants, job.kind);
      count(this.totals.runtimes, worker.runtime);
      if (hold.wrote !== undefined) this.totals.updates++;
      if (hold.rememberedUntil !== undefined) this.totals.successes++;
      if (hold.tick !== undefined) this.totals.attempts++;
      this.checker.add(hold);
      if (this.#shows(hold)) this.window.holds.push(hold);
    }
    if (now() > this.#settledAt + 5000) {
      this.#settledAt = now();
      this.checker.settle(now() - HORIZON);
    }
  }

  addFault(fault) {
    count(this.totals.faults, fault.kind);
    if (this.#shows(fault)) this.window.faults.push(fault);
  }

  #shows({ from, to }) {
    return to >= this.window.from && from <= this.window.to;
  }
}

function holdsOf({ name: worker, runtime }, asked, job) {
  const { kind, from, to, wrote, outcome, weight } = job;
  const limit = kind === 'shared' ? SHARED : (job.limit ?? 1);
  // `once` also succeeds when its release fails. Only a return well within the margin proves the mark.
  const isMarked = outcome === 'OK' && now() < to + job.ttl / 10;
  const rememberedUntil = isMarked && kind === 'once' ? asked + job.remember - ROUNDING : undefined;
  const ofTick = kind === 'tick' && {
    tick: +new Date(job.tick),
    attempt: job.attempt,
    attempts: job.attempts,
    isMarked,
  };
  const common = { worker, runtime, limit, weight, asked, from, to, wrote, outcome, rememberedUntil };
  const tokens = new Map(job.names.map((name, index) => [name, job.tokens[index] ?? undefined]));
  return [...tokens].map(([name, token]) => ({
    name,
    token,
    ...common,
    ...ofTick,
    once: kind === 'once',
    resumed: kind === 'resume',
  }));
}

function count(totals, key) {
  totals[key] = (totals[key] ?? 0) + 1;
}
