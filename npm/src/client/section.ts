// The leases of one call, until they are given back. Callers see them through the leases of lease.ts.

import { getEventListeners } from 'node:events';
import { call, callSync, discard, nextId, port, send } from '../bridge/calls.js';
import {
  type BodyEnd,
  type ErrorFields,
  type Granted,
  type Id,
  type Method,
  toError,
} from '../bridge/protocol.js';
import { isObserved, rememberHolder } from '../bridge/telemetry.js';
import { errorAbout, LockError } from '../common/error.js';
import type { Attempt, Duration } from '../common/types.js';

/** What is known of one lease. Most holders never ask for a signal, so all of it is filled in on demand. */
interface Alarm {
  controller?: AbortController;
  watch?: Id;
  loss?: ErrorFields;
  isDetached?: boolean;
}

/** A client, which must not be collected while it is at work, and the number by which the addon knows it. */
export interface Caller {
  client: object;
  id: Id;
}

export function isRefusal(error: unknown): boolean {
  return error instanceof LockError && error.code === 'INVALID_ARGUMENT';
}

export class Section {
  /** Known once it has finished without success: whether its tick will not be tried again. */
  isFinal = false;
  readonly clientId: Id;
  readonly #alarms: Alarm[];
  /** It has no body, so its holder must release it. */
  readonly isBare: boolean;
  readonly #isResumed: boolean;
  /** Held until the section ends, so that a client that is still at work does not count as dropped. */
  #client: object | undefined;
  readonly #forgetHolder: (() => void) | undefined;

  constructor(
    caller: Caller,
    readonly id: Id,
    readonly leases: Granted[],
    method: Method,
  ) {
    this.#client = caller.client;
    this.clientId = caller.id;
    if (isObserved()) this.#forgetHolder = rememberHolder(caller.id, leases);
    this.isBare = method === 'acquire' || method === 'tryAcquire' || method === 'resume';
    this.#isResumed = method === 'resume' || method === 'runResumed';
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

  /** Gives the leases back if it ended on its way here, as it can while the process is paused or busy. */
  async refuse(reason: ErrorFields): Promise<never> {
    // Discarding a resumed lease detaches it again, where finishing would end it.
    if (this.#isResumed) {
      this.#end();
      discard(this.id);
    } else await this.finish({ refused: reason.message });
    throw toError(reason);
  }

  /** Why work under these leases should not start, if it should not. */
  stopReason(): ErrorFields | undefined {
    for (let index = 0; index < this.#alarms.length; index++) {
      const reason = this.#stopReasonOf(index);
      if (reason) return reason;
    }
    return undefined;
  }

  /** Why one lease has ended, if it has, and not by its own release. */
  loss(index: number): ErrorFields | undefined {
    const alarm = this.#alarms[index];
    this.#raise(index, alarm?.loss ?? this.#stopReasonOf(index));
    return alarm?.loss;
  }

  /** Only for the user's code: a body that has asked for its signal is taken to have stopped early if that aborts. */
  signal(index: number): AbortSignal {
    const alarm = this.#alarms[index] ?? {};
    alarm.controller ??= new AbortController();
    // Asking now, and not just listening, makes `signal.aborted` right even before the event loop turns.
    this.loss(index);
    // Even for a signal that has aborted, since this is how the engine learns that it was asked for.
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
  async releaseEarly(index: number): Promise<ErrorFields | null> {
    if (!this.isFinished) return await call('release', [this.id, index]);
    const loss = this.#alarms[index]?.loss;
    return loss?.code === 'LOST' ? loss : null;
  }

  /** Gives the handle. Unless the call was refused as invalid, the lease is no longer held. */
  async detach(index: number, lock: string, ttl: Duration | null): Promise<string> {
    const alarm = this.#alarms[index] ?? {};
    if (this.isFinished) {
      if (alarm.loss) throw toError(alarm.loss);
      throw errorAbout(lock, 'LOST', 'the lease has been released, so it cannot be detached');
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
  async finish(end: BodyEnd): Promise<ErrorFields | null> {
    this.#end();
    const [verdict, losses, isFinal] = await call('finish', [this.id, end]);
    this.isFinal = isFinal;
    for (const [index, loss] of losses.entries()) this.#raise(index, loss);
    return verdict;
  }

  /** Stops renewing, and says whether the lease was still held. */
  abandon(lock: string, message: string): boolean {
    const loss = this.#stopReasonOf(0);
    this.#end();
    const wasHeld = callSync('abandon', this.id);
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

  #stopReasonOf(index: number): ErrorFields | undefined {
    const reason = port().stopReason(this.id, index);
    return reason ? JSON.parse(reason) : undefined;
  }

  #raise(index: number, reason: ErrorFields | null | undefined): void {
    const alarm = this.#alarms[index];
    // A release is no loss, unless it was another's: that of the bodies with which a bare lease was shared.
    const isOwnRelease =
      reason?.reason === 'released' && (this.isFinished || !this.isBare || alarm?.isDetached);
    if (!alarm || !reason || isOwnRelease) return;
    alarm.loss = reason;
    if (alarm.controller?.signal.aborted === false) alarm.controller.abort(toError(reason));
  }
}
