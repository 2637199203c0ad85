// Runs the body of a schedule or an election whenever the addon gives it a turn.

import { setTimeout as sleep } from 'node:timers/promises';
import { call, check, discard, nextId, StartedCall, send } from '../bridge/calls.js';
import { type Id, toError } from '../bridge/protocol.js';
import { warn } from '../bridge/telemetry.js';
import { onAbort, unlessAborted } from '../common/abort.js';
import { inCleanContext } from '../common/context.js';
import { LockError } from '../common/error.js';
import { chainOf } from '../common/thrown.js';
import type { Election, ErrorContext, Schedule } from '../common/types.js';
import * as read from './arguments.js';
import { type Caller, Grant } from './grant.js';
import { withHostZone } from './host-zone.js';
import type { Lease } from './lease.js';
import { reportOf } from './report.js';
import { enclosingTurns, takeTurn } from './turn.js';

const RECONNECT_MS = 1000;
const REPORT_INTERVAL_MS = 60_000;

/** The client that a runner is for, which may have yet to connect. */
export interface Target {
  /** It may be asked again after a failure, until the client that it would give is `closed`. */
  connect(): Promise<Caller>;
  /** That client, or until there is one, an object that stands for it. */
  current(): object;
  closed?: AbortSignal;
}

/** The schedules that have not been stopped, by name. */
const schedules = new Map<string, Set<Runner>>();

/** Takes the arguments of `schedule`, and throws if they are bad. */
export function startSchedule([name, options, work]: unknown[], target: Target): Schedule {
  const terms = withHostZone(read.scheduleOptions(options, 'options'));
  const runner = new Runner('schedule', name, terms, work, target);
  return { stop: () => runner.stop() };
}

/** Takes the arguments of `elect`, and throws if they are bad. */
export function startElection([name, ...rest]: unknown[], target: Target): Election {
  const [options, work] = read.optionsAndBody(rest);
  const runner = new Runner('elect', name, read.electOptions(options, 'options'), work, target);
  return {
    get isLeader() {
      return runner.lease?.isHeld ?? false;
    },
    stop: () => runner.stop(),
  };
}

interface Options {
  signal?: AbortSignal;
  onError?: (error: unknown, context: ErrorContext) => unknown;
}

class Runner {
  /** That of the body which is running. */
  lease: Lease | undefined;
  giveUp = (): void => {};
  readonly #kind: 'schedule' | 'elect';
  readonly #name: string;
  readonly #terms: object;
  readonly #body: read.Body;
  readonly #onError: Options['onError'];
  readonly #target: Target;
  #client: object | undefined;
  readonly #stopping = new AbortController();
  readonly #ended: Promise<void>;

  constructor(kind: 'schedule' | 'elect', name: unknown, options: Options, work: unknown, target: Target) {
    const { signal, onError, ...terms } = options;
    this.#kind = kind;
    this.#name = read.text(name, 'name');
    this.#body = read.body(work);
    this.#onError = onError;
    this.#terms = terms;
    this.#target = target;
    check(kind, kind === 'schedule' ? [this.#name, terms, this.#namesake()] : [this.#name, terms]);

    if (signal?.aborted) this.#stopping.abort();
    const stopListening = signal && onAbort(signal, () => this.#stopping.abort());
    const unlist = kind === 'schedule' ? this.#list() : undefined;
    const run = async () => {
      const stopWatching = target.closed && onAbort(target.closed, () => this.#stopping.abort());
      const caller = await this.#keepTrying().finally(stopWatching);
      if (caller) await this.#run(caller);
    };
    this.#ended = new Promise<void>((resolve, reject) => {
      this.giveUp = resolve;
      inCleanContext(run).then(resolve, reject);
    })
      .finally(stopListening)
      .finally(unlist);
  }

  get isStopping(): boolean {
    return this.#stopping.signal.aborted;
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    // A body cannot wait for itself, nor for one that may be waiting for it.
    const mayBeAwaited = enclosingTurns().some(
      ({ grant, runner }) => runner?.isStopping || (grant.attempt && this.#kind === 'schedule'),
    );
    if (!mayBeAwaited) await this.#ended;
  }

  /** The options of one schedule of this name on this client, which the core would meet only once that has connected. */
  #namesake(): object | null {
    const client = this.#target.current();
    const isOnClient = (other: Runner) => (other.#client ?? other.#target.current()) === client;
    const namesake = [...(schedules.get(this.#name) ?? [])].find(
      (other) => !other.isStopping && isOnClient(other),
    );
    return namesake ? namesake.#terms : null;
  }

  /** Gives the function that takes this schedule off the list again. */
  #list(): () => void {
    const named = schedules.get(this.#name) ?? new Set();
    schedules.set(this.#name, named.add(this));
    return () => {
      named.delete(this);
      if (named.size === 0) schedules.delete(this.#name);
    };
  }

  async #keepTrying(): Promise<Caller | undefined> {
    const { signal } = this.#stopping;
    for (let reportAt = 0; !signal.aborted; await sleep(RECONNECT_MS, null, { signal }).catch(() => {})) {
      try {
        return await unlessAborted(this.#target.connect(), signal);
      } catch (error) {
        if (signal.aborted || performance.now() < reportAt) continue;
        reportAt = performance.now() + REPORT_INTERVAL_MS;
        this.#report(error);
      }
    }
    return undefined;
  }

  async #run(caller: Caller): Promise<void> {
    const [id, { signal }] = [nextId(), this.#stopping];
    const stop = () => void call('stop', id).catch(() => {});
    this.#client = caller.client;
    try {
      // A stop discards this at once, so that the name is free for a schedule that is started on the next line.
      const started = new StartedCall(this.#kind, [caller.id, this.#name, this.#terms], id, signal);
      started.finish(await started.outcome);
      signal.addEventListener('abort', stop);
      let outcome = await this.#step(caller, id, false);
      while (outcome !== 'end') outcome = await this.#step(caller, id, outcome === 'failed');
    } catch (error) {
      if (!isClosed(error) && error !== signal.reason) this.#report(error);
    } finally {
      signal.removeEventListener('abort', stop);
      discard(id);
    }
  }

  async #step(caller: Caller, runner: Id, hasFailed: boolean): Promise<'again' | 'failed' | 'end'> {
    const id = nextId();
    try {
      const step = await call('step', [runner, hasFailed], id);
      if (typeof step === 'string') return step;
      if (Array.isArray(step)) return await inCleanContext(() => this.#runBody(new Grant(caller, id, step)));
      this.#report(toError(step.failure), { tick: new Date(step.tick), attempt: step.attempt, final: true });
      return 'again';
    } catch (error) {
      this.#report(error);
      return 'failed';
    }
  }

  async #runBody(grant: Grant): Promise<'again' | 'failed'> {
    const [overrun, isJob] = [nextId(), this.#kind === 'schedule'];
    // The next tick has taken this one's place, so whatever comes of the run, its tick is not tried again.
    const overdue = { ...grant.attempt, final: true };
    if (isJob) send(overrun, 'awaitOverrun', grant.id, ({ Ok }) => Ok && this.#report(toError(Ok), overdue));
    try {
      await takeTurn(grant, { history: true, isJob, runner: this }, ([lease], attempt) => {
        this.lease = lease;
        return this.#body(lease, ...attempt);
      });
      return 'again';
    } catch (error) {
      if (grant.isFinal || !this.#isDismissal(error))
        this.#report(error, { ...grant.attempt, final: grant.isFinal });
      return 'failed';
    } finally {
      this.lease = undefined;
      discard(overrun);
    }
  }

  /** A body that is told to stop may well end by throwing its signal's reason, or an error that wraps it. */
  #isDismissal(error: unknown): boolean {
    try {
      return chainOf(error).some((cause) => isClosed(cause) && cause.lock === this.#name);
    } catch {
      return false;
    }
  }

  #report(error: unknown, run?: Partial<ErrorContext>): void {
    const context = { name: this.#name, tick: null, attempt: null, final: false, ...run };
    const subject = `the ${this.#kind === 'elect' ? 'election' : 'schedule'} ${JSON.stringify(this.#name)}`;
    const asWarning = (cause: unknown) => warn(reportOf(subject, cause, context));
    const handle = this.#onError ?? asWarning;
    inCleanContext(async () => await handle(error, context)).catch(asWarning);
  }
}

function isClosed(error: unknown): error is LockError {
  return error instanceof LockError && error.code === 'CLOSED';
}
