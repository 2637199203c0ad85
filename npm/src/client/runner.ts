// Runs the body of a schedule, an election or a spread whenever the addon's runner has a section for it.

import { call, callSync, discard, nextId, send } from '../bridge/calls.js';
import { type Id, type RunnerKind, type Step, toError } from '../bridge/protocol.js';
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

/** What a runner runs. */
interface Work {
  kind: 'schedule' | 'elect' | 'spread';
  name: string;
  body: read.Body;
  onError: read.CallOptions['onError'];
  /** It may give another client for as long as none has connected. */
  callerNow: () => Caller;
  /** Opens the runner's cursor on a client. */
  open(cursor: Id, client: Id): void;
}

const SUBJECTS = { schedule: 'the schedule', elect: 'the election', spread: 'the spread' };

/** Throws if an argument is bad. */
export function startRunner(
  kind: Work['kind'],
  givenName: unknown,
  options: unknown,
  body: unknown,
  callerNow: () => Caller,
): Runner {
  const { signal, onError, partitions, ...spec } = withHostZone(read.callOptions[kind](options, 'options'));
  const name = read.text(givenName, 'name');
  const opened: RunnerKind = kind === 'spread' ? { spread: read.partitions(partitions, 'partitions') } : kind;
  const open = (cursor: Id, client: Id) => callSync('open', [cursor, client, opened, name, spec]);
  return new Runner({ kind, name, body: read.body(body), onError, callerNow, open }, nextId(), signal);
}

export class Runner {
  /** That of the body which is running. */
  lease: Lease | undefined;
  isStopping = false;
  giveUp = (): void => {};
  /** Those that a spread has started, until they end. */
  readonly partitions = new Map<Runner, string>();
  readonly #work: Work;
  readonly #cursor: Id;
  readonly #ended: Promise<void>;

  constructor(work: Work, cursor: Id, signal?: AbortSignal) {
    this.#work = work;
    this.#cursor = cursor;
    const caller = this.#open(inCleanContext(work.callerNow));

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
      ({ section, runner }) => runner?.isStopping || (section.attempt && this.#work.kind === 'schedule'),
    );
    if (!mayBeAwaited) await this.#ended;
  }

  /** This acts at once, so that the name is free for a schedule that is started on the next line. */
  #signalStop(): void {
    this.isStopping = true;
    for (const runner of this.partitions.keys()) runner.isStopping = true;
    callSync('stop', this.#cursor);
  }

  /** Gives nothing if the client has closed. */
  #open(caller: Caller): Caller | undefined {
    try {
      this.#work.open(this.#cursor, caller.id);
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
        const next = this.isStopping ? caller : this.#work.callerNow();
        if (next.id !== caller.id) caller = this.#open(next);
        else if (hasEnded) return;
      }
    } catch (error) {
      this.#report(error);
    } finally {
      discard(this.#cursor);
      await Promise.all(Array.from(this.partitions.keys(), (runner) => runner.#ended));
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
      else if ('partition' in step) this.#startPartition(step.partition, id, caller);
      else {
        const { error, tick, ...run } = step;
        this.#report(toError(error), { ...run, tick: tick === null ? null : new Date(tick) });
      }
    } catch (error) {
      this.#report(error);
    }
    return false;
  }

  /** Its cursor is open already. */
  #startPartition(partition: string, cursor: Id, caller: Caller): void {
    const name = `${this.#work.name}/${partition}`;
    const body: read.Body = (lease) => this.#work.body(lease, partition);
    const runner = new Runner({ ...this.#work, name, body, callerNow: () => caller, open() {} }, cursor);
    this.partitions.set(runner, partition);
    void runner.#ended.finally(() => this.partitions.delete(runner));
  }

  async #runBody(section: Section): Promise<void> {
    const [overrun, isJob] = [nextId(), this.#work.kind === 'schedule'];
    // The next tick has taken this one's place, so whatever comes of the run, its tick is not tried again.
    const overdue = { ...section.attempt, final: true };
    if (isJob)
      send(overrun, 'awaitOverrun', section.id, ({ Ok }) => Ok && this.#report(toError(Ok), overdue));
    try {
      await runBody(section, { history: true, isJob, runner: this }, ([lease], attempt) => {
        this.lease = lease;
        return this.#work.body(lease, ...attempt);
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
      return chainOf(error).some((cause) => isClosed(cause) && cause.lock === this.#work.name);
    } catch {
      return false;
    }
  }

  #report(error: unknown, run?: Partial<ErrorContext>): void {
    const context = { name: this.#work.name, tick: null, attempt: null, final: false, ...run };
    const subject = `${SUBJECTS[this.#work.kind]} ${JSON.stringify(this.#work.name)}`;
    const asWarning = (cause: unknown) => warn(reportOf(subject, cause, context));
    const handle = this.#work.onError ?? asWarning;
    inCleanContext(async () => await handle(error, context)).catch(asWarning);
  }
}

function isClosed(error: unknown): error is LockError {
  return error instanceof LockError && error.code === 'CLOSED';
}
