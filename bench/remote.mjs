import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { spawnWatched } from '../tests/rig/cleanup.mjs';

const PATIENCE = 180_000;

/** The harness's end of a worker. The rig's `spawnChild` polls, which would take time from the measured. */
export class Remote {
  #label;
  #process;
  #closed;
  #replies;

  static async start({ label, command }, uri) {
    const remote = new Remote(label, spawnWatched(...command(uri), { stdio: ['pipe', 'pipe', 'inherit'] }));
    remote.uri = uri;
    await remote.#reply('connect');
    return remote;
  }

  constructor(label, process) {
    this.#label = label;
    this.#process = process;
    this.#closed = once(process, 'close').catch((error) => console.error(error.message));
    this.#replies = createInterface({ input: process.stdout })[Symbol.asyncIterator]();
    // The missing reply reports a dead worker.
    process.stdin.on('error', () => {});
  }

  call(op, request) {
    this.#process.stdin.write(`${JSON.stringify({ op, ...request })}\n`);
    return this.#reply(op);
  }

  /** Resident bytes after a garbage collection, and their peak since the last call. NaN except on Linux. */
  async memory() {
    await this.call('collect');
    if (process.platform !== 'linux') return { resident: NaN, peak: NaN };
    const status = await readFile(`/proc/${this.#process.pid}/status`, 'utf8');
    await writeFile(`/proc/${this.#process.pid}/clear_refs`, '5');
    const bytes = (field) => 1024 * Number(status.match(new RegExp(`${field}:\\s*(\\d+)`))[1]);
    return { resident: bytes('VmRSS'), peak: bytes('VmHWM') };
  }

  async stop() {
    this.#process.kill('SIGKILL');
    await this.#closed;
  }

  async #reply(op) {
    const timer = setTimeout(() => this.stop(), PATIENCE);
    const { value, done } = await this.#replies.next();
    clearTimeout(timer);
    if (done) throw new Error(`${this.#label} failed to answer "${op}"`);
    return JSON.parse(value);
  }
}
