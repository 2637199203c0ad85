// The processes under test. Each kind of worker has a faulty link of its own, and `perform(job)`.

import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { spawnWatched } from '../rig/cleanup.mjs';
import { WAYS } from '../rig/ways.mjs';
import { COMMAND_LANES, LIBRARY_LANES } from './jobs.mjs';

const NODE_WORKER = fileURLToPath(new URL('../workers/chaos.mjs', import.meta.url));
/** `Client` is the native addon over the application's MongoClient. */
const NODE_WAYS = { Node: WAYS.native, Client: WAYS.client, Wasm: WAYS.wasm };
const EXIT_CODES = { 0: 'OK', 1: 'FAILED', 69: 'UNAVAILABLE', 70: 'LOST', 75: 'BUSY' };

/** Starts a process, and gives its `ending`: how it exited, with the last of its stderr. */
function launch(program, args, env, onEvent) {
  const child = spawnWatched(program, args, { env: { ...process.env, ...env } });
  let message = '';
  child.stdin.on('error', () => {});
  child.stderr.on('data', (text) => {
    message = (message + text).slice(-2000);
  });
  createInterface({ input: child.stdout }).on('line', (line) => {
    // A kill can cut the last line short.
    if (line.endsWith('}')) onEvent(JSON.parse(line));
  });
  return { child, ending: once(child, 'close').then(([code, signal]) => ({ code, signal, message })) };
}

/** A long-lived Node or Rust process. It starts on demand, and so again after a kill. */
export class LibraryWorker {
  lanes = LIBRARY_LANES;
  /** The extra environment of the next start. */
  env = {};
  #command;
  #running;

  constructor({ name, runtime, link, database, binaries, countersUri }) {
    Object.assign(this, { name, runtime, link });
    const program = runtime === 'Rust' ? [join(binaries, 'chaos-worker')] : [process.execPath, NODE_WORKER];
    this.#command = [...program, link.uri(database), countersUri];
  }

  /** Gives the job as done, and all that the process said of it. */
  perform(job) {
    this.#running ??= this.#start();
    const { child, jobs } = this.#running;
    child.stdin.write(`${JSON.stringify(job)}\n`);
    return new Promise((resolve) => jobs.set(job.id, { result: { ...job }, resolve }));
  }

  signal(signal) {
    this.#running?.child.kill(signal);
  }

  #start() {
    const jobs = new Map();
    const hear = (event) => {
      const { result, resolve } = jobs.get(event.id);
      Object.assign(result, event);
      if (event.outcome && jobs.delete(event.id)) resolve(result);
    };
    const [program, ...args] = this.#command;
    const { child, ending } = launch(program, args, { ...NODE_WAYS[this.runtime], ...this.env }, hear);
    ending.then(({ signal, message }) => {
      this.#running = undefined;
      const couldNotConnect = !signal && message.includes('MongoDB is unavailable');
      const outcome = signal === 'SIGKILL' ? 'KILLED' : couldNotConnect ? 'UNAVAILABLE' : 'CRASHED';
      for (const id of jobs.keys()) hear({ id, outcome, message });
    });
    return { child, jobs };
  }
}

/** One `mongo-locked run` for each job. */
export class CommandWorker {
  runtime = 'CLI';
  lanes = COMMAND_LANES;
  env = {};
  #uri;
  #binaries;
  #children = new Set();

  constructor({ name, link, database, binaries }) {
    Object.assign(this, { name, link });
    this.#uri = link.uri(database);
    this.#binaries = binaries;
  }

  async perform(asked) {
    // Unlike `isHeld`, ending a child takes CPU time within the margin, so a loaded machine needs a wider one.
    const job = { ...asked, names: asked.names.slice(0, 1), ttl: Math.max(asked.ttl, 5000) };
    if (['fixed', 'several', 'send', 'elect', 'closing', 'watch'].includes(job.kind)) job.kind = 'mutex';
    const durations = { ttl: job.ttl, wait: job.wait, remember: job.remember, 'max-hold': job.maxHold };
    const args = [
      ...['run', job.names[0], '--uri', this.#uri],
      ...Object.entries(durations).flatMap(([flag, ms]) => (ms ? [`--${flag}`, `${ms}ms`] : [])),
      ...(job.limit ? ['--limit', String(job.limit)] : []),
      ...(job.weight ? ['--weight', String(job.weight)] : []),
      ...(job.handle ? ['--resume', job.handle] : []),
      ...(job.cron ? ['--cron', job.cron, '--attempts', String(job.attempts)] : []),
      ...(job.kind === 'shared' ? ['--shared'] : []),
      ...['--', join(this.#binaries, 'chaos-worker'), '--child', JSON.stringify(job)],
    ];
    const hear = (event) => Object.assign(job, event);
    const { child, ending } = launch(join(this.#binaries, 'mongo-locked'), args, this.env, hear);
    this.#children.add(child);
    const { code, signal, message } = await ending;
    this.#children.delete(child);
    return { ...job, outcome: signal === 'SIGKILL' ? 'KILLED' : (EXIT_CODES[code] ?? 'CRASHED'), message };
  }

  signal(signal) {
    for (const child of this.#children) child.kill(signal);
  }
}
