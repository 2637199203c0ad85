// Real Node and Rust processes that use a lock when told to. scripted.mjs and scripted.rs obey the same calls.

import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { spawnChild } from '../rig/index.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));

export function rustProgram(name) {
  return join(resolve(root, process.env.CARGO_TARGET_DIR ?? 'target'), 'debug', name);
}

/** Starts a worker for each of `languages`, connected to `uri`. They end with the test `t`. */
export function startWorkers(t, uri, languages) {
  return Promise.all(languages.map((language) => startWorker(t, uri, language)));
}

export async function startWorker(t, uri, language, env) {
  const worker = new Worker(language, env);
  t.after(() => worker.child.kill());
  await worker.call('connect', { uri });
  return worker;
}

/** Node, Rust, Node, and so on. */
export function mixed(count) {
  return Array.from({ length: count }, (_, index) => (index % 2 ? 'Rust' : 'Node'));
}

class Worker {
  #calls = 0;

  constructor(language, env) {
    const script = fileURLToPath(new URL('scripted.mjs', import.meta.url));
    this.child =
      language === 'Rust'
        ? spawnChild(rustProgram('scripted-worker'), [], { env })
        : spawnChild(process.execPath, [script], { env });
    this.pid = this.child.pid;
  }

  /** Starts a call whose answer does not matter. Calls run concurrently, and durations are milliseconds. */
  start(call, args) {
    const id = this.#calls++;
    this.child.send({ id, call, ...args });
    return id;
  }

  async call(call, args) {
    const { value, error } = await this.child.next({ id: this.start(call, args) }, { timeout: 60_000 });
    if (error) throw Object.assign(new Error(error.message), error);
    return value;
  }
}
