// Runs the body of a schedule or an election whenever the addon gives it a turn.

import { setTimeout as sleep } from 'node:timers/promises';
import { onAbort, unlessAborted } from './abort.js';
import * as read from './arguments.js';
import { call, check, discard, nextId } from './bridge.js';
import { messageOf } from './ending.js';
import { LockError } from './error.js';
import type { Caller } from './grant.js';
import { withHostZone } from './host-zone.js';
import type { Lease } from './lease.js';
import type { Id } from './protocol.js';
import { warn } from './telemetry.js';
import { enclosingTurns, inNoTurn, takeTurn } from './turn.js';
import type { Election, Schedule } from './types.js';

const RECONNECT_MS = 1000;
const REPORT_INTERVAL_MS = 60_000;

/** It may be asked again after a failure, until the client that it would give is `closed`. */
export type Connect = (() => Promise<Caller>) & { closed?: AbortSignal };

/** Takes the arguments of `schedule`, and throws if they are bad. */
export function startSchedule([name, options, work]: unknown[], connect: Connect): Schedule {
  const terms = withHostZone(read.scheduleOptions(options, 'options'));
  const runner = new Runner('schedule', name, terms, work, connect);
  return { stop: () => runner.stop() };
}

/** Takes the arguments of `elect`, and throws if they are bad. */
export function startElection([name, ...rest]: unknown[], connect: Connect): Election {
  const [options, work] = read.optionsAndBody(rest);
  const runner = new Runner('elect', name, read.electOptions(options, 'options'), work, connect);
  return {
    get isLeader() {
      return runner.lease?.isHeld ?? false;
    },
    stop: () => runner.stop(),
  };
}

interface Options {
  signal?: AbortSignal;
  onError?: (error: unknown) => unknown;
}

class Runner {
  /** That of the body which is running. */
  lease: Lease | undefined;
  giveUp = (): void => {};
  readonly #kind: 'schedule' | 'elect';
  readonly #name: string;
  readonly #body: read.Body;
  readonly #onError: Options['onError'];
  readonly #stopping = new AbortController();
  readonly #ended: Promise<void>;

  constructor(kind: 'schedule' | 'elect', name: unknown, options: Options, work: unknown, connect: Connect) {
    const { signal, onError, ...terms } = options;
    this.#kind = kind;
    this.#name = read.text(name, 'name');
    this.#body = read.body(work);
    this.#onError = onError;
    check(kind, [this.#name, terms]);

    if (signal?.aborted) this.#stopping.abort();
    const stopListening = signal && onAbort(signal, () => this.#stopping.abort());
    const run = async () => {
      const stopWatching = connect.closed && onAbort(connect.closed, () => this.#stopping.abort());
      const caller = await this.#keepTrying(connect).finally(stopWatching);
      if (caller) await this.#run(caller, terms);
    };
    this.#ended = new Promise<void>((resolve, reject) => {
      this.giveUp = resolve;
      inNoTurn(run).then(resolve, reject);
    }).finally(stopListening);
  }

  get isStopping(): boolean {
    return this.#stopping.signal.aborted;
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    // A body cannot wait for itself, nor for one that may be waiting for it.
    const mayBeAwaited = enclosingTurns().some(
      ({ hasTick, runner }) => runner?.isStopping || (hasTick && this.#kind === 'schedule'),
    );
    if (!mayBeAwaited) await this.#ended;
  }

  async #keepTrying(connect: Connect): Promise<Caller | undefined> {
    const { signal } = this.#stopping;
    for (let reportAt = 0; !signal.aborted; await sleep(RECONNECT_MS, null, { signal }).catch(() => {})) {
      try {
        return await unlessAborted(connect(), signal);
      } catch (error) {
        if (signal.aborted || performance.now() < reportAt) continue;
        reportAt = performance.now() + REPORT_INTERVAL_MS;
        this.#report(error);
      }
    }
    return undefined;
  }

  async #run(caller: Caller, terms: object): Promise<void> {
    const [id, { signal }] = [nextId(), this.#stopping];
    const stop = () => void call('stop', id).catch(() => {});
    try {
      await call(this.#kind, [caller.id, this.#name, terms], id);
      if (signal.aborted) return;
      signal.addEventListener('abort', stop);
      let outcome = await this.#step(caller, id, false);
      while (outcome !== 'end') outcome = await this.#step(caller, id, outcome === 'failed');
    } catch (error) {
      if (!isClosed(error)) this.#report(error);
    } finally {
      signal.removeEventListener('abort', stop);
      discard(id);
    }
  }

  async #step(caller: Caller, runner: Id, hasFailed: boolean): Promise<'again' | 'failed' | 'end'> {
    const id = nextId();
    try {
      const granted = await call('step', [runner, hasFailed], id);
      if (typeof granted === 'string') return granted;
      const terms = { history: true, isJob: this.#kind === 'schedule', runner: this };
      await takeTurn(caller, id, granted, terms, ([lease], attempt) => {
        this.lease = lease;
        return this.#body(lease, ...attempt);
      });
      return 'again';
    } catch (error) {
      if (!this.#isDismissal(error)) this.#report(error);
      return 'failed';
    } finally {
      this.lease = undefined;
    }
  }

  /** A leader that is told to stop may well end by throwing its signal's reason, or an error that wraps it. */
  #isDismissal(error: unknown): boolean {
    const isOwn = (cause: unknown) => isClosed(cause) && cause.lock === this.#name;
    try {
      return this.#kind === 'elect' && (isOwn(error) || isOwn(Object(error).cause));
    } catch {
      return false;
    }
  }

  #report(error: unknown): void {
    const what = this.#kind === 'elect' ? 'election' : 'schedule';
    const asWarning = (cause: unknown) =>
      warn(`the ${what} ${JSON.stringify(this.#name)} had an error: ${messageOf(cause)}`);
    const handle = this.#onError ?? asWarning;
    (async () => await handle(error))().catch(asWarning);
  }
}

function isClosed(error: unknown): error is LockError {
  return error instanceof LockError && error.code === 'CLOSED';
}
