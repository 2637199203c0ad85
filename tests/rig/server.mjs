import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { spawnWatched } from './cleanup.mjs';
import { freePort, LOOPBACK } from './loopback.mjs';
import { until } from './until.mjs';

const EXIT_PORT_TAKEN = 48;

/** One mongod or mongos process, which keeps its port and its data across restarts. */
export class Server {
  #launch;
  #process;
  #frozen = false;

  constructor({ name, program, args, env, directory }) {
    this.name = name;
    this.logFile = join(directory, `${name}.log`);
    this.#launch = { program, args, env };
  }

  get host() {
    return `${LOOPBACK}:${this.port}`;
  }

  get pid() {
    return this.#process?.pid;
  }

  get isRunning() {
    return this.pid !== undefined && this.#process.exitCode === null && this.#process.signalCode === null;
  }

  get isFrozen() {
    return this.isRunning && this.#frozen;
  }

  get logTail() {
    return this.#log().split('\n').slice(-15).join('\n');
  }

  /** Resolves once the server listens. For this run, `env` replaces the extra environment and `args` are added. */
  async start({ env = this.#launch.env, args = [] } = {}) {
    if (this.isRunning) return;
    const mayMove = this.port === undefined;
    for (let attempt = 1; ; attempt++) {
      if (mayMove) this.port = await freePort();
      await this.#spawn(env, [...this.#launch.args, ...args]);
      if (this.isRunning) return;
      if (this.#process.exitCode !== EXIT_PORT_TAKEN || attempt === 5) {
        throw new Error(`${this.name} did not start:\n${this.logTail}`);
      }
    }
  }

  async kill(signal = 'SIGKILL') {
    if (!this.isRunning) return;
    this.#process.kill(signal);
    this.thaw();
    await once(this.#process, 'exit');
  }

  freeze() {
    this.#frozen = this.#process.kill('SIGSTOP');
  }

  thaw() {
    if (this.isFrozen) this.#process.kill('SIGCONT');
    this.#frozen = false;
  }

  async #spawn(env, args) {
    const { program } = this.#launch;
    // A file, because a pipe would fill up and stall the server while a test blocks its event loop.
    const log = openSync(this.logFile, 'w');
    this.#frozen = false;
    this.#process = spawnWatched(program, [...args, `--bind_ip=${LOOPBACK}`, `--port=${this.port}`], {
      env: { ...process.env, ...env },
      stdio: ['ignore', log, log],
    });
    closeSync(log);
    await once(this.#process, 'spawn');
    // The log is the witness: whatever answers on the port might be a stranger that won the race for it.
    await until(() => !this.isRunning || this.#log().includes('Waiting for connections'), {
      timeout: 120_000,
      what: `${this.name} to listen`,
    });
  }

  #log() {
    return readFileSync(this.logFile, 'utf8');
  }
}
