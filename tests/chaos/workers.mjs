// The processes under test. Each kind of worker has a faulty link of its own, and `perform(job, hear)`.
// That gives the job as done, with all that the process said of it, and `hear(event, life)` gets each part as it comes.

import { once } from 'node:events';
import { constants } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { spawnWatched } from '../rig/cleanup.mjs';
import { WAYS } from '../rig/ways.mjs';
import { now } from './clock.mjs';
import { COMMAND_LANES, LIBRARY_LANES } from './jobs.mjs';

const NODE_WORKER = fileURLToPath(new URL('../workers/chaos.mjs', import.meta.url));
/** `Client` is the native addon over the application's MongoClient. */
const NODE_WAYS = { Node: WAYS.native, Client: WAYS.client, Wasm: WAYS.wasm };
const EXIT_CODES = { 0: 'OK', 1: 'FAILED', 69: 'UNAVAILABLE', 70: 'LOST', 75: 'BUSY' };

/** The graces with which a worker's processes close their clients, in turn. The last outlasts every run. */
const GRACES = [0, 300, 0, 2000];

/** How long a process has between SIGTERM and SIGKILL. */
const TERMINATION_TIME = 5000;

/** One process. `ending` gives how it exited, with the last of its stderr, and `life` is as in `ticks.mjs`. */
class Process {
  life = {};
  #child;

  constructor([program, ...args], env, onEvent) {
    this.#child = spawnWatched(program, args, { env: { ...process.env, ...env } });
    [this.stdin, this.stderr] = [this.#child.stdin, this.#child.stderr];
    let message = '';
    this.stdin.on('error', () => {});
    this.stderr.on('data', (text) => {
      message = (message + text).slice(-2000);
    });
    createInterface({ input: this.#child.stdout }).on('line', (line) => {
      // A kill can cut the last line short.
      if (line.endsWith('}')) onEvent(JSON.parse(line), this.life);
    });
    this.ending = once(this.#child, 'close').then(([code, signal]) => {
      this.life.hasEnded = true;
      return { code, signal, message };
    });
  }

  signal(signal) {
    if (signal === 'SIGTERM') this.life.terminatedAt ??= now();
    if (signal === 'SIGKILL') this.life.killedAt ??= now();
    this.#child.kill(signal);
  }

  /** Stops it as an orchestrator would. */
  async terminate() {
    this.signal('SIGTERM');
    const timer = setTimeout(() => this.signal('SIGKILL'), TERMINATION_TIME);
    await this.ending;
    clearTimeout(timer);
  }

  /** What its ending means for a job, if a signal of ours caused it. SIGTERM may come before there is a handler. */
  outcomeOf({ code, signal }) {
    if (signal === 'SIGKILL') return 'KILLED';
    if (this.life.terminatedAt && (signal === 'SIGTERM' || code === 128 + constants.signals.SIGTERM))
      return 'CLOSED';
  }
}

/** A long-lived Node or Rust process. It starts on demand, and so again after a kill. */
export class LibraryWorker {
  lanes = LIBRARY_LANES;
  /** The extra environment of the next start. */
  env = {};
  #command;
  #running;
  static #starts = 0;

  constructor({ name, runtime, link, database, binaries, countersUri }) {
    Object.assign(this, { name, runtime, link });
    const program = runtime === 'Rust' ? [join(binaries, 'chaos-worker')] : [process.execPath, NODE_WORKER];
    this.#command = [...program, link.uri(database), countersUri];
  }

  perform(job, hear) {
    this.#running ??= this.#start();
    const { child, jobs } = this.#running;
    child.stdin.write(`${JSON.stringify(job)}\n`);
    return new Promise((resolve) =>
      jobs.set(job.id, { result: { ...job, life: child.life }, hear, resolve }),
    );
  }

  signal(signal) {
    this.#running?.child.signal(signal);
  }

  async terminate() {
    await this.#running?.child.terminate();
  }

  #start() {
    const jobs = new Map();
    const onEvent = (event, life) => {
      const { result, hear, resolve } = jobs.get(event.id);
      Object.assign(result, event);
      if (!event.outcome) hear?.(event, life);
      else if (jobs.delete(event.id)) resolve(result);
    };
    const grace = GRACES[LibraryWorker.#starts++ % GRACES.length];
    const child = new Process(
      [...this.#command, String(grace)],
      { ...NODE_WAYS[this.runtime], ...this.env },
      onEvent,
    );
    child.ending.then((ending) => {
      this.#running = undefined;
      const { code, signal, message } = ending;
      const couldNotConnect = !signal && message.includes('MongoDB is unavailable');
      const outcome =
        child.outcomeOf(ending) ?? (code === 0 ? 'CLOSED' : couldNotConnect ? 'UNAVAILABLE' : 'CRASHED');
      for (const id of jobs.keys()) onEvent({ id, outcome, message });
    });
    return { child, jobs };
  }
}

/** One `mongo-locked run` or `mongo-locked schedule` for each job. */
export class CommandWorker {
  runtime = 'CLI';
  lanes = COMMAND_LANES;
  env = {};
  #uri;
  #binaries;
  #processes = new Set();

  constructor({ name, link, database, binaries }) {
    Object.assign(this, { name, link });
    this.#uri = link.uri(database);
    this.#binaries = binaries;
  }

  async perform(asked, hear) {
    // Unlike `isHeld`, ending a child takes CPU time within the margin, so a loaded machine needs a wider one.
    const job = { ...asked, names: asked.names.slice(0, 1), ttl: Math.max(asked.ttl, 5000) };
    if (['fixed', 'several', 'send', 'elect', 'closing', 'watch'].includes(job.kind)) job.kind = 'mutex';
    const isSchedule = job.kind === 'schedule';
    const durations = {
      ttl: job.ttl,
      wait: job.wait,
      remember: job.remember,
      'max-hold': job.maxHold,
      'retry-delay': job.retryDelay,
    };
    const args = [
      ...(isSchedule ? ['schedule', job.names[0], job.cron] : ['run', job.names[0]]),
      ...['--uri', this.#uri],
      ...Object.entries(durations).flatMap(([flag, ms]) => (ms ? [`--${flag}`, `${ms}ms`] : [])),
      ...(job.limit ? ['--limit', String(job.limit)] : []),
      ...(job.weight ? ['--weight', String(job.weight)] : []),
      ...(job.handle ? ['--resume', job.handle] : []),
      ...(job.kind === 'tick' ? ['--cron', job.cron] : []),
      ...(job.attempts ? ['--attempts', String(job.attempts)] : []),
      ...(job.kind === 'shared' ? ['--shared'] : []),
      ...['--', join(this.#binaries, 'chaos-worker'), '--child', JSON.stringify(job)],
    ];
    const child = new Process([join(this.#binaries, 'mongo-locked'), ...args], this.env, (event, life) => {
      Object.assign(job, event);
      hear?.(event, life);
    });
    if (isSchedule) {
      createInterface({ input: child.stderr }).on('line', (line) => hearReport(line, hear));
    }
    this.#processes.add(child);
    const ending = await child.ending;
    this.#processes.delete(child);
    const outcome = child.outcomeOf(ending) ?? EXIT_CODES[ending.code] ?? 'CRASHED';
    return { ...job, life: child.life, outcome, message: ending.message };
  }

  signal(signal) {
    for (const child of this.#processes) child.signal(signal);
  }

  async terminate() {
    await Promise.all([...this.#processes].map((child) => child.terminate()));
  }
}

/** The command line's `onError` is its stderr. */
function hearReport(message, hear) {
  const [, tick] = /the ticks? (?:from \S+ to )?(\d\S+Z)/.exec(message) ?? [];
  if (!tick) return;
  const [, attempt] = /attempt (\d+) at the tick/.exec(message) ?? [];
  const final = /not (be )?tried again| missed/.test(message);
  const about = attempt ? { attempt: Number(attempt) } : { code: 'FAILED' };
  hear({ told: { tick: Date.parse(tick), ...about, final, message } });
}
