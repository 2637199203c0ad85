// Turns what the workers report into holds for the checker, totals for the summary, and a window to draw.

import { Checker, SHARED } from './checker.mjs';
import { now } from './clock.mjs';
import { RATE } from './jobs.mjs';
import { Ledger } from './ledger.mjs';
import { Owners } from './owners.mjs';
import { judgeStarts } from './starts.mjs';
import { judgeTicks, MEANT_TO_FAIL } from './ticks.mjs';

const EXPECTED = new Set(['OK', 'BUSY', 'LOST', 'UNAVAILABLE', 'KILLED']);

/** A hold is known when its job ends, and no job lasts this long. */
const HORIZON = 90_000;

/** The server rounds to milliseconds, and its clock may be slewed. */
const ROUNDING = 5;

export class History {
  checker = new Checker();
  ledger = new Ledger();
  owners = new Owners();
  starts = [];
  totals = {
    grants: {},
    runtimes: {},
    outcomes: {},
    faults: {},
    runs: {},
    starts: {},
    terms: {},
    updates: 0,
    successes: 0,
    attempts: 0,
  };
  #settledAt = now();

  /** Keeps the holds and faults between `from` and `to` for the timeline. */
  constructor({ from, to }) {
    this.window = { from, to, holds: [], faults: [] };
  }

  /** Gives the function that hears what `worker` says of a job while that lasts, if anything needs it. */
  listener(worker, job) {
    if (job.cron) return this.ledger.listener(worker, job);
    if (job.rate) return this.#startListener(worker, job);
    if (job.kind === 'spread') return this.#spreadListener(worker, job);
  }

  addJob(worker, asked, job) {
    count(this.totals.outcomes, job.outcome);
    if (!isExpected(job)) {
      this.checker.report('errors', `${worker.name}, ${job.kind}: ${job.outcome}: ${job.message}`);
    }
    if (job.from !== undefined && !['schedule', 'spread'].includes(job.kind)) {
      for (const hold of holdsOf(worker, asked, job)) this.#addHold(job.kind, hold);
    }
    if (now() > this.#settledAt + 5000) {
      this.#settledAt = now();
      this.checker.settle(now() - HORIZON);
    }
  }

  addFault(fault) {
    count(this.totals.faults, fault.kind);
    this.ledger.faults.push(fault);
    if (this.#shows(fault)) this.window.faults.push(fault);
  }

  /** Judges the ticks, and gives the schedules' runs to the checker. They are few enough to be kept until the end. */
  closeLedger() {
    const { runs, stored } = this.ledger;
    for (const { rule, message } of judgeTicks(this.ledger)) this.checker.report(rule, message);
    const outcomes = new Map(stored.map(({ name, token, outcome }) => [`${name} ${token}`, outcome]));
    for (const outcome of outcomes.values()) count(this.totals.runs, outcome);

    // A success that was written only after the next attempt had begun did not stand in its way.
    const successes = stored.filter(({ outcome, wasLatest }) => outcome === 'succeeded' && wasLatest);
    for (const run of runs.filter(({ kind, from }) => kind === 'schedule' && from !== undefined)) {
      const isMarked = successes.some(({ name, token }) => name === run.name && token === run.token);
      const mayBeInterrupted = run.life.terminatedAt !== undefined;
      this.#addHold(run.kind, { ...run, limit: 1, asked: run.from, isMarked, mayBeInterrupted });
    }
  }

  /** Judges the rate. Its starts too are few enough to be kept until the end. */
  closeRate() {
    this.rate = judgeStarts(this.starts, RATE);
    if (this.rate.violation) this.checker.report('rate', this.rate.violation);
  }

  #startListener({ name: worker, runtime }, { weight }) {
    return ({ start }) => {
      if (!start) return;
      count(this.totals.starts, runtime);
      this.starts.push({ worker, weight, ...start });
    };
  }

  #spreadListener(worker, job) {
    const hear = this.owners.listener(worker, job);
    return ({ told, ...event }, life) => {
      if (told) {
        if (!isExpected({ ...told, outcome: told.code, life }))
          this.checker.report('errors', `${worker.name}, spread: ${told.code}: ${told.message}`);
        return;
      }
      if (event.wrote !== undefined) this.totals.updates++;
      const hold = hear(event);
      if (hold?.resumed) this.#keep(hold);
      else if (hold) {
        count(this.totals.terms, hold.runtime);
        this.#addHold(job.kind, hold);
      }
    };
  }

  #addHold(kind, hold) {
    count(this.totals.grants, kind);
    count(this.totals.runtimes, hold.runtime);
    if (hold.wrote !== undefined) this.totals.updates++;
    if (hold.rememberedUntil !== undefined) this.totals.successes++;
    if (hold.tick !== undefined) this.totals.attempts++;
    this.#keep(hold);
  }

  #keep(hold) {
    this.checker.add(hold);
    if (this.#shows(hold)) this.window.holds.push(hold);
  }

  #shows({ from, to }) {
    return to >= this.window.from && from <= this.window.to;
  }
}

function isExpected({ kind, outcome, message, attempt, life }) {
  if (outcome === 'CLOSED') return life.terminatedAt !== undefined;
  // The macro and the command line fail when a tick has no attempt left.
  const hasNoAttemptLeft = kind === 'tick' && outcome === 'FAILED' && attempt === undefined;
  return EXPECTED.has(outcome) || hasNoAttemptLeft || message?.includes(MEANT_TO_FAIL);
}

function holdsOf({ name: worker, runtime }, asked, job) {
  const { kind, from, to, wrote, outcome, weight } = job;
  const limit = kind === 'shared' ? SHARED : (job.limit ?? 1);
  const mayBeInterrupted = job.life.terminatedAt !== undefined;
  // `once` also succeeds when its release fails. Only a return well within the margin proves the mark.
  const hasSucceeded = outcome === 'OK' && !(mayBeInterrupted && runtime === 'CLI');
  const isMarked = hasSucceeded && now() < to + job.ttl / 10;
  const rememberedUntil = isMarked && kind === 'once' ? asked + job.remember - ROUNDING : undefined;
  const ofTick = kind === 'tick' && {
    tick: +new Date(job.tick),
    attempt: job.attempt,
    attempts: job.attempts,
    isMarked,
    mayBeInterrupted,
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
