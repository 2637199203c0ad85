// What one call was granted, until it is given back. Callers see it through the leases of lease.ts.

import { getEventListeners } from 'node:events';
import { call, discard, nextId, port, send } from '../bridge/calls.js';
import { type Ending, type Failure, type Granted, type Id, toError } from '../bridge/protocol.js';
import { isObserved, rememberHolder } from '../bridge/telemetry.js';
import { LockError } from '../common/error.js';
import type { Attempt, Duration } from '../common/types.js';

/** What is known of one lease. Most holders never ask for a signal, so all of it is filled in on demand. */
interface Alarm {
  controller?: AbortController;
  watch?: Id;
  loss?: Failure;
  isDetached?: boolean;
}

/** A client, and the number by which the addon knows it. */
export interface Caller {
  client: object;
  id: Id;
}

export function isRefusal(error: unknown): boolean {
  return error instanceof LockError && error.code === 'INVALID_ARGUMENT';
}

export class Grant {
  /** Known once it has finished without success: whether its tick will not be tried again. */
  isFinal = false;
  readonly clientId: Id;
  readonly #alarms: Alarm[];
  readonly #isBare: boolean;
  readonly #isResumed: boolean;
  /** Held until the grant ends, so that a client that is still at work does not count as dropped. */
  #client: object | undefined;
  readonly #forgetHolder: (() => void) | undefined;

  constructor(
    caller: Caller,
    readonly id: Id,
    readonly leases: Granted[],
    { isBare = false, isResumed = false } = {},
  ) {
    this.#client = caller.client;
    this.clientId = caller.id;
    if (isObserved()) this.#forgetHolder = rememberHolder(caller.id, leases);
    this.#isBare = isBare;
    this.#isResumed = isResumed;
    this.#alarms = leases.map(() => ({}));
  }

  get isFinished(): boolean {
    return this.#client === undefined;
  }

  /** What the run is for, if its job has ticks. */
  get attempt(): Attempt | undefined {
    const ofTick = this.leases[0]?.[3];
    return ofTick ? { tick: new Date(ofTick[0]), attempt: ofTick[1] } : undefined;
  }

  isHeld(index: number): boolean {
    return port().isHeld(this.id, index);
  }

  holdsWithOthers(index: number): boolean {
    return port().holdsWithOthers(this.id, index);
  }

  /** Gives the grant back if it ended on its way here, as it can while the process is paused or busy. */
  async refuse(ending: Failure): Promise<never> {
    // Discarding a resumed lease detaches it again, where finishing would end it.
    if (this.#isResumed) {
      this.#end();
      discard(this.id);
    } else await this.finish({ refused: ending.message });
    throw toError(ending);
  }

  /** Why work under this grant should not start, if it should not. */
  ending(): Failure | undefined {
    for (let index = 0; index < this.#alarms.length; index++) {
      const ending = this.#endingOf(index);
      if (ending) return ending;
    }
    return undefined;
  }

  /** Why one lease has ended, if it has, and not by its own release. */
  loss(index: number): Failure | undefined {
    const alarm = this.#alarms[index];
    this.#raise(index, alarm?.loss ?? this.#endingOf(index));
    return alarm?.loss;
  }

  /** Only for the user's code: a body that has asked for its signal is taken to have stopped early if that aborts. */
  signal(index: number): AbortSignal {
    const alarm = this.#alarms[index] ?? {};
    alarm.controller ??= new AbortController();
    // Asking now, and not just listening, makes `signal.aborted` right even before the event loop turns.
    this.loss(index);
    // Even for a signal that has aborted, since this is how the core learns that it was asked for.
    if (!this.isFinished && alarm.watch === undefined) {
      alarm.watch = nextId();
      send(alarm.watch, 'awaitLoss', [this.id, index], (outcome) =>
        this.#raise(index, outcome.Ok ?? outcome.Err),
      );
    }
    return alarm.controller.signal;
  }

  hasListeners(): boolean {
    return this.#alarms.some(
      ({ controller, loss }) =>
        controller && !loss && getEventListeners(controller.signal, 'abort').length > 0,
    );
  }

  /** Releases one lease while its body runs on. */
  async releaseEarly(index: number): Promise<Failure | null> {
    if (!this.isFinished) return await call('release', [this.id, index]);
    const loss = this.#alarms[index]?.loss;
    return loss?.code === 'LOST' ? loss : null;
  }

  /** Gives the handle. Unless the call was refused as invalid, the lease is no longer held. */
  async detach(index: number, lock: string, ttl: Duration | null): Promise<string> {
    const alarm = this.#alarms[index] ?? {};
    if (this.isFinished) {
      const message = `lock ${JSON.stringify(lock)}: the lease has been released, so it cannot be detached`;
      throw alarm.loss ? toError(alarm.loss) : new LockError('LOST', message, { lock });
    }
    alarm.isDetached = true;
    try {
      return await call('detach', [this.id, index, ttl]);
    } catch (error) {
      alarm.isDetached = !isRefusal(error);
      throw error;
    }
  }

  /** Releases every lease, and gives the failure that the caller should see. */
  async finish(ending: Ending): Promise<Failure | null> {
    this.#end();
    const [verdict, losses, isFinal] = await call('finish', [this.id, ending]);
    this.isFinal = isFinal;
    for (const [index, loss] of losses.entries()) this.#raise(index, loss);
    return verdict;
  }

  /** Stops renewing, and says whether the lease was still held. */
  abandon(lock: string, message: string): boolean {
    const loss = this.#endingOf(0);
    this.#end();
    const wasHeld = port().abandon(this.id);
    // The signal may have outlived its lease, or feed an AbortSignal.any, which is not a listener.
    const controller = this.#alarms[0]?.controller;
    if (wasHeld) controller?.abort(new LockError('LOST', message, { lock, reason: 'expired' }));
    else this.#raise(0, loss);
    return wasHeld;
  }

  #end(): void {
    this.#client = undefined;
    this.#forgetHolder?.();
    for (const { watch } of this.#alarms) if (watch !== undefined) discard(watch);
  }

  #endingOf(index: number): Failure | undefined {
    const ending = port().ending(this.id, index);
    return ending ? JSON.parse(ending) : undefined;
  }

  #raise(index: number, ending: Failure | null | undefined): void {
    const alarm = this.#alarms[index];
    // A release is no loss, unless it was another's: that of the bodies with which a bare lease was shared.
    const isOwnRelease =
      ending?.reason === 'released' && (this.isFinished || !this.#isBare || alarm?.isDetached);
    if (!alarm || !ending || isOwnRelease) return;
    alarm.loss = ending;
    if (alarm.controller?.signal.aborted === false) alarm.controller.abort(toError(ending));
  }
}
