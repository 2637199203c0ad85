// The JSON that crosses to and from the addon, whose side is crates/mongo-locked-node/src/call.rs.

import { LockError, type LockErrorCode } from '../common/error.js';
import type {
  ConnectOptions,
  Duration,
  LeaseInfo,
  LockInfo,
  LockStatus,
  LossReason,
  Previous,
  Run,
} from '../common/types.js';
import type { Ask } from '../driver/asks.js';

/** Names a call, and afterwards the client, list, watch, runner or grant that the call produced. */
export type Id = number;

type Take<Names> = [client: Id, names: Names, options: object, enclosing: Id[]];
type Fixed = [client: Id, name: string, ttl: Duration, processId: string | number];

export interface Calls {
  /** Gives the place, as text for people. */
  connect(call: [uri: string | null, options: ConnectOptions, hasLink: boolean]): string;
  /** Gives the place that `connect` would, without a word to any server. */
  locate(call: [uri: string | null, options: ConnectOptions, hasLink: boolean]): string;
  ping(client: Id): null;
  close(call: [client: Id, options: object]): null;

  /** Discarding its id undoes it, and abandoning that lets the lease stand. */
  acquireLock(call: [lease: Fixed, options: object, enclosing: Id[]]): boolean;
  extendLock(call: Fixed): boolean;
  releaseLock(call: [client: Id, name: string, processId: string | number]): boolean;
  getLockStatus(call: [client: Id, name: string]): LockStatus;

  acquire(call: Take<string>): Granted[];
  tryAcquire(call: Take<string>): Granted[] | null;
  begin(call: Take<string[]>): Granted[];
  /** A token is that of a shared value, whose text the port's `sharedValue` gives until the call is discarded. */
  beginOnce(call: Take<string>): Granted[] | 'done' | 'failed' | { token: number };
  resume(call: Take<string>): Granted[];
  beginResumed(call: Take<string>): Granted[];
  /** Sending this counts as the body's asking for its signal. */
  awaitLoss(call: [grant: Id, index: number]): Failure;
  awaitOverrun(grant: Id): Failure;
  detach(call: [grant: Id, index: number, ttl: Duration | null]): string;
  release(call: [grant: Id, index: number]): Failure | null;
  finish(
    call: [grant: Id, ending: Ending],
  ): [verdict: Failure | null, losses: (Failure | null)[], isFinal: boolean];

  schedule(call: [client: Id, name: string, options: object]): null;
  elect(call: [client: Id, name: string, options: object]): null;
  /** The end comes when the runner has stopped or its client has closed. */
  step(call: [runner: Id, hasFailed: boolean]): Granted[] | Abandoned | 'again' | 'end';
  stop(runner: Id): null;
  history(call: [client: Id, name: string]): Json<Run>[];
  forget(call: [client: Id, name: string, token: number | null]): boolean;

  inspect(call: [client: Id, name: string]): Json<LockInfo>;
  list(call: [client: Id, prefix: string]): null;
  nextPage(list: Id): Outcome<Json<LockInfo>>[];
  watch(call: [client: Id, name: string]): null;
  nextState(watch: Id): Json<LockInfo> | null;
  revoke(call: [client: Id, name: string, token: number, now: boolean, note: string | null]): boolean;
}

export type Granted = [
  name: string,
  token: number,
  previous: Json<Previous> | null,
  attempt: [tick: number, attempt: number] | null,
  storedName: string,
];

/** A tick that has ended without success, and without an error that anybody has seen. */
export interface Abandoned {
  failure: Failure;
  tick: number;
  attempt: number | null;
}

export type Ending = { succeeded: Success } | { refused: string } | { failed: string | null };

export interface Success {
  /** The result, if it is shared. */
  json?: string;
  /** In place of the request's. */
  remember?: Duration;
}

export type Outcome<T> = { Ok: T; Err?: undefined } | { Ok?: undefined; Err: Failure };

/** See crates/mongo-locked-node/src/testing.rs. A time is the addon's own value. */
export interface TestControls {
  /** Gives the store's name. */
  create(now: number): string;
  timeAfter(call: [store: string, duration: Duration]): object;
  /** False if it has stopped early, because there is something to receive. */
  advanceTo(call: [store: string, time: object]): boolean;
  outage(call: [store: string, isOn: boolean]): null;
  lose(call: [store: string, name: string]): null;
}

export type Delivery =
  | [call: Id, outcome: Outcome<unknown>]
  | ['event', Event]
  | ['ask', [ask: Id, link: Id, Ask]]
  | ['cancel', ask: Id]
  | ['check', [link: Id, patience: number]]
  | ['unlink', link: Id];

export type Event = [
  name: string,
  fields: { lock?: string; token?: number; message?: string; error?: Failure },
  client: Id,
  call: Id | null,
];

export interface Failure {
  code: LockErrorCode;
  message: string;
  lock: string | null;
  holder: string | null;
  reason: LossReason | 'released' | null;
}

type Json<T> = T extends Date ? string : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;

export function toError(
  { code, message, lock, holder, reason }: Failure,
  extra?: { value: unknown },
): LockError {
  return new LockError(code, message, {
    ...(lock !== null && { lock }),
    ...(holder !== null && { holder }),
    ...(reason !== null && reason !== 'released' && { reason }),
    ...extra,
  });
}

export function toPrevious(previous: Json<Previous> | null): Previous | null {
  return previous && { ...previous, at: new Date(previous.at) };
}

export function toLockInfo(lock: Json<LockInfo>): LockInfo {
  const { name, now, holders, waiters, queued, previous, last } = lock;
  return {
    name,
    now: new Date(now),
    holders: holders.map(toLeaseInfo),
    waiters: waiters.map(toLeaseInfo),
    queued,
    previous: toPrevious(previous),
    last: last && {
      ...last,
      startedAt: new Date(last.startedAt),
      finishedAt: new Date(last.finishedAt),
      until: new Date(last.until),
    },
  };
}

export function toRun(run: Json<Run>): Run {
  return {
    ...run,
    tick: toDate(run.tick),
    startedAt: new Date(run.startedAt),
    finishedAt: toDate(run.finishedAt),
  };
}

function toDate(time: string | null): Date | null {
  return time === null ? null : new Date(time);
}

function toLeaseInfo(lease: Json<LeaseInfo>): LeaseInfo {
  return {
    ...lease,
    lockedAt: toDate(lease.lockedAt),
    renewedAt: new Date(lease.renewedAt),
    expiresAt: new Date(lease.expiresAt),
    revoked: lease.revoked && { ...lease.revoked, at: new Date(lease.revoked.at) },
  };
}
