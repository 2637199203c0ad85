import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { inspect, isDeepStrictEqual } from 'node:util';
import { spawnWatched } from './cleanup.mjs';
import { until } from './until.mjs';

/** Starts a program that speaks JSON lines on stdin and stdout. `env` adds to our own environment. */
export function spawnChild(program, args = [], { env, cwd, stderr = 'inherit' } = {}) {
  return new Child(
    spawnWatched(program, args, { cwd, env: { ...process.env, ...env }, stdio: ['pipe', 'pipe', stderr] }),
  );
}

class Child {
  /** Every line so far. One that is not JSON appears as `{ text }`. */
  events = [];
  #unclaimed = [];
  #outcome;
  #closed;

  constructor(process) {
    this.process = process;
    this.pid = process.pid;
    this.#closed = once(process, 'close').then(([code, signal]) => {
      this.#outcome = { code, signal };
      return this.#outcome;
    });
    // Tests kill children at any moment, so a broken pipe is no error.
    process.stdin.on('error', () => {});
    createInterface({ input: process.stdout }).on('line', (line) => {
      const event = parse(line);
      this.events.push(event);
      this.#unclaimed.push(event);
    });
  }

  send(message) {
    this.process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  /** Claims the earliest unclaimed event that satisfies a predicate, or that has the given fields. */
  async next(wanted = {}, { timeout } = {}) {
    const matches = typeof wanted === 'function' ? wanted : (event) => hasFields(event, wanted);
    const what = `${typeof wanted === 'function' ? wanted : inspect(wanted)} from process ${this.pid}`;
    const claim = () => {
      const index = this.#unclaimed.findIndex(matches);
      if (index >= 0) return this.#unclaimed.splice(index, 1);
      if (this.#outcome) {
        throw new Error(
          `Expected ${what}, which ended with ${inspect(this.#outcome)} after ${inspect(this.events.slice(-5))}`,
        );
      }
    };
    const [event] = await until(claim, { timeout, what, interval: 2 });
    return event;
  }

  closeStdin() {
    this.process.stdin.end();
  }

  freeze() {
    this.process.kill('SIGSTOP');
  }

  thaw() {
    this.process.kill('SIGCONT');
  }

  kill(signal = 'SIGKILL') {
    this.process.kill(signal);
    return this.exit();
  }

  /** Waits for the child to end, and gives `{ code, signal }`. */
  exit({ timeout } = {}) {
    return until(() => this.#closed, { timeout, what: `process ${this.pid} to exit` });
  }
}

function parse(line) {
  try {
    return JSON.parse(line);
  } catch {
    return { text: line };
  }
}

function hasFields(event, fields) {
  return Object.entries(fields).every(([key, value]) => isDeepStrictEqual(event?.[key], value));
}
