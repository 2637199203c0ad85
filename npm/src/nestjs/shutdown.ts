// Shuts an application's client down in two steps.
//
// Nest calls every onModuleDestroy, then every beforeApplicationShutdown, then closes its server, and then calls every
// onApplicationShutdown. Any of those hooks may close what a request, a job or a release needs.
//
// 1. `drain` comes before the first hook, and waits for the work under way. It cannot leave that to the client's `close`,
//    which would refuse a request that has yet to reach its lock, and any hook that takes one.
// 2. `close` comes before the first onApplicationShutdown, which is where @nestjs/mongoose closes its connection.

import { AsyncLocalStorage } from 'node:async_hooks';
import type { IncomingMessage, Server } from 'node:http';
import type { Locks } from '../common/locks.js';
import { callSync, LockError, read } from '../core.js';

const DEFAULT_GRACE_MS = 20_000;
const DEFAULT_TIME_AFTER_GRACE_MS = 5000;
/** The longest delay that a timer takes. */
const MAX_MS = 2 ** 31 - 1;

export class Shutdown {
  /** The client for the application, which reports its work to this object. */
  readonly locks: Locks;
  /** What is left of each limit, in milliseconds. The time that other modules' hooks take does not count. */
  #grace: number;
  #timeout: number;
  readonly #calls = new Set<Promise<unknown>>();
  /** Each request under way, and what to call at its end. */
  readonly #requests = new Map<IncomingMessage, (() => void) | undefined>();
  /** The requests that arrived after the shutdown began. */
  readonly #lateRequests = new WeakSet<IncomingMessage>();
  readonly #inLateRequest = new AsyncLocalStorage<true>();
  #drained: Promise<void> | undefined;
  #closed: Promise<void> | undefined;

  /** Takes `locks` over, and replaces some of its methods. */
  constructor(locks: Locks, limits: unknown) {
    const [grace = DEFAULT_GRACE_MS, timeout = grace + DEFAULT_TIME_AFTER_GRACE_MS] = readLimits(limits);
    this.#grace = Math.min(grace, timeout);
    this.#timeout = timeout;
    this.locks = locks;

    for (const name of ['withLock', 'once', 'resume', 'acquire', 'tryAcquire'] as const) {
      const method = locks[name];
      Reflect.set(locks, name, (...args: unknown[]) => this.#admit(() => Reflect.apply(method, locks, args)));
    }
  }

  /** Counts requests from their arrival, since an interceptor misses those that are still in a guard or in middleware. */
  watch(server: Server): void {
    server.prependListener('request', (request, response) => {
      if (this.#drained) {
        this.#lateRequests.add(request);
        return;
      }
      this.#requests.set(request, undefined);
      response.once('close', () => this.stopWaitingFor(request));
    });
  }

  stopWaitingFor(request: IncomingMessage): void {
    this.#requests.get(request)?.();
    this.#requests.delete(request);
  }

  /** Calls a request's handler. A late one gets no lock, since nothing would hold the hooks back until its release. */
  serve<T>(request: IncomingMessage, handle: () => T): T {
    return this.#lateRequests.has(request) ? this.#inLateRequest.run(true, handle) : handle();
  }

  drain(): Promise<void> {
    this.#drained ??= this.#waitForWork();
    return this.#drained;
  }

  close(): Promise<void> {
    // In text, because a small number gives a warning that it may have been meant as seconds.
    const text = (ms: number) => `${Math.max(0, Math.ceil(ms))}ms`;
    this.#closed ??= this.locks.close({ grace: text(this.#grace), timeout: text(this.#timeout) });
    return this.#closed;
  }

  async #waitForWork(): Promise<void> {
    const start = performance.now();
    const requests = [...this.#requests.keys()].map(
      (request) => new Promise<void>((resolve) => this.#requests.set(request, resolve)),
    );

    let timer: NodeJS.Timeout | undefined;
    const isFinished = await Promise.race([
      Promise.allSettled([this.locks.drain(), ...this.#calls, ...requests]).then(() => true),
      new Promise<false>((resolve) => {
        timer = setTimeout(resolve, this.#grace, false);
      }),
    ]);
    clearTimeout(timer);

    const waited = performance.now() - start;
    this.#grace -= waited;
    this.#timeout -= waited;
    // The bodies that are left must be signalled and release now, while the application's connections are open.
    if (!isFinished) await this.close();
  }

  async #admit(call: () => Promise<unknown>): Promise<unknown> {
    if (this.#inLateRequest.getStore()) throw new LockError('CLOSED', 'the application is shutting down');
    return await this.#track(call());
  }

  async #track<T>(call: Promise<T>): Promise<T> {
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }
}

/** Gives milliseconds. A mistake here would otherwise show only at the first shutdown. */
function readLimits(shutdown: unknown): (number | undefined)[] {
  const limits = callSync('closeTimes', read.shutdownLimits(shutdown, 'shutdown'));
  return limits.map((ms) => (ms === null ? undefined : Math.min(ms, MAX_MS)));
}
