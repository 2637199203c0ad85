// Runs the body of a schedule or an election whenever the addon's runner has a section for it.

import { call, callSync, discard, nextId, send } from '../bridge/calls.js';
import { type Step, toError } from '../bridge/protocol.js';
import { warn } from '../bridge/telemetry.js';
import { onAbort } from '../common/abort.js';
import { inCleanContext } from '../common/context.js';
import { LockError } from '../common/error.js';
import { chainOf } from '../common/thrown.js';
import type { ErrorContext } from '../common/types.js';
import * as read from './arguments.js';
import { enclosingBodies, runBody } from './body.js';
import { withHostZone } from './host-zone.js';
import type { Lease } from './lease.js';
import { reportOf } from './report.js';
import { type Caller, Section } from './section.js';

export class Runner {
  /** That of the body which is running. */
  lease: Lease | undefined;
  isStopping = false;
  giveUp = (): void => {};
  readonly #kind: 'schedule' | 'elect';
  readonly #name: string;
  readonly #spec: object;
  readonly #body: read.Body;
  readonly #onError: read.CallOptions['onError'];
  readonly #callerNow: () => Caller;
  readonly #cursor = nextId();
  readonly #ended: Promise<void>;

  /** Throws if an argument is bad. `callerNow` may give another client for as long as none has connected. */
  constructor(
    kind: 'schedule' | 'elect',
    name: unknown,
    options: unknown,
    work: unknown,
    callerNow: () => Caller,
  ) {
    const { signal, onError, ...spec } = withHostZone(read.callOptions[kind](options, 'options'));
    this.#kind = kind;
    this.#name = read.text(name, 'name');
    this.#spec = spec;
    this.#body = read.body(work);
    this.#onError = onError;
    this.#callerNow = callerNow;
    const caller = this.#open(inCleanContext(callerNow));

    if (signal?.aborted) this.#signalStop();
    const stopListening = signal && onAbort(signal, () => this.#signalStop());
    this.#ended = new Promise<void>((resolve, reject) => {
      this.giveUp = resolve;
      inCleanContext(() => this.#run(caller)).then(resolve, reject);
    }).finally(stopListening);
  }

  async stop(): Promise<void> {
    this.#signalStop();
    // A body cannot wait for itself, nor for one that may be waiting for it.
    const mayBeAwaited = enclosingBodies().some(
      ({ section, runner }) => runner?.isStopping || (section.attempt && this.#kind === 'schedule'),
    );
    if (!mayBeAwaited) await this.#ended;
  }

  /** This acts at once, so that the name is free for a schedule that is started on the next line. */
  #signalStop(): void {
    this.isStopping = true;
    callSync('stop', this.#cursor);
  }

  /** Gives nothing if the client has closed. */
  #open(caller: Caller): Caller | undefined {
    try {
      callSync('open', [this.#cursor, caller.id, this.#kind, this.#name, this.#spec]);
      return caller;
    } catch (error) {
      if (isClosed(error)) return undefined;
      throw error;
    }
  }

  async #run(caller: Caller | undefined): Promise<void> {
    try {
      while (caller) {
        const hasEnded = await this.#step(caller);
        const next = this.isStopping ? caller : this.#callerNow();
        if (next.id !== caller.id) caller = this.#open(next);
        else if (hasEnded) return;
      }
    } catch (error) {
      this.#report(error);
    } finally {
      discard(this.#cursor);
    }
  }

  /** Gives whether the addon's runner has ended. */
  async #step(caller: Caller): Promise<boolean> {
    const id = nextId();
    try {
      const step = (await call('next', this.#cursor, id)) as Step;
      if (typeof step === 'string') return step === 'end';
      if (Array.isArray(step))
        await inCleanContext(() => this.#runBody(new Section(caller, id, step, 'run')));
      else {
        const { error, tick, ...run } = step;
        this.#report(toError(error), { ...run, tick: tick === null ? null : new Date(tick) });
      }
    } catch (error) {
      this.#report(error);
    }
    return false;
  }

  async #runBody(section: Section): Promise<void> {
    const [overrun, isJob] = [nextId(), this.#kind === 'schedule'];
    // The next tick has taken this one's place, so whatever comes of the run, its tick is not tried again.
    const overdue = { ...section.attempt, final: true };
    if (isJob)
      send(overrun, 'awaitOverrun', section.id, ({ Ok }) => Ok && this.#report(toError(Ok), overdue));
    try {
      await runBody(section, { history: true, isJob, runner: this }, ([lease], attempt) => {
        this.lease = lease;
        return this.#body(lease, ...attempt);
      });
    } catch (error) {
      if (section.isFinal || !this.#isDismissal(error))
        this.#report(error, { ...section.attempt, final: section.isFinal });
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
