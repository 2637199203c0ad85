// The JSON that crosses to and from the addon, whose side is async_call.rs and sync_call.rs in crates/mongo-locked-node.

import { LockError, type LockErrorCode } from '../common/error.js';
import type {
  ConnectOptions,
  Duration,
  LockInfo,
  LockStatus,
  LossReason,
  Previous,
  Run,
} from '../common/types.js';
import type { Ask } from '../driver/asks.js';

/** Names a call, and afterwards the client, cursor or section that the call produced. */
export type Id = number;

/** The library's `Method`, as far as `take` serves it. The names that start with `run` are those with a body. */
export type Method = 'acquire' | 'tryAcquire' | 'resume' | 'run' | 'runResumed' | 'once';

/** Without a URI, the client's link leads to the application's MongoClient. */
export type Settings = [uri: string | null, options: ConnectOptions, hasLink: boolean];

type Fixed = [client: Id, name: string, ttl: Duration, processId: string | number];

/** The calls that are answered by a later delivery. They reach the engine in the order in which they were sent. */
export interface AsyncCalls {
  connect(client: Id): null;
  /** Gives the place of a client with these settings, without a word to any server. */
  locate(settings: Settings): string;
  ping(client: Id): null;
  drain(client: Id): null;
  close(call: [client: Id, options: object]): null;

  /**
   * Only `tryAcquire` and `once` give `busy`, which is an error for the others. A token is that of a shared value, whose
   * text the port's `sharedValue` gives until the call is discarded.
   */
  take(
    call: [client: Id, method: Method, names: string[], options: object, enclosing: Id[]],
  ): Granted[] | 'busy' | 'done' | 'failed' | 'paused' | { token: number };
  /** Sending this counts as the body's asking for its signal. */
  awaitLoss(call: [section: Id, index: number]): ErrorFields;
  awaitOverrun(section: Id): ErrorFields;
  detach(call: [section: Id, index: number, ttl: Duration | null]): string;
  release(call: [section: Id, index: number]): ErrorFields | null;
  finish(
    call: [section: Id, end: BodyEnd],
  ): [verdict: ErrorFields | null, losses: (ErrorFields | null)[], isFinal: boolean];

  /** The grant is undone if this call's id is discarded. To keep the lease, `abandon` the id. */
  acquireLock(call: [lease: Fixed, options: object, enclosing: Id[]]): boolean;
  extendLock(call: Fixed): boolean;
  releaseLock(call: [client: Id, name: string, processId: string | number]): boolean;
  getLockStatus(call: [client: Id, name: string]): LockStatus;

  /** Produces a turn. As with a section whose call has a rate, ask `startInTime` before the caller goes on. */
  throttle(call: [client: Id, name: string, options: object, enclosing: Id[]]): null;
  /** For a turn or a section that was not in time. Send it under that one's id. */
  awaitTurn(late: Id): null;
  backOff(call: [client: Id, name: string, duration: Duration]): null;

  /** Gives a `Page` of a list, a watch or the jobs, and a `Step` of a runner. */
  next(cursor: Id): Page | Step;
  history(call: [client: Id, name: string]): Json<Run>[];
  forget(call: [client: Id, name: string, token: number | null]): boolean;
  /** A number for `until` counts from 1970. */
  pause(call: [client: Id, name: string, options: { note?: string; until?: Duration }]): boolean;
  unpause(call: [client: Id, name: string]): boolean;
  trigger(call: [client: Id, name: string]): boolean;
  retire(call: [client: Id, name: string]): boolean;
  inspect(call: [client: Id, name: string]): Json<LockInfo>;
  revoke(call: [client: Id, name: string, token: number, now: boolean, note: string | null]): boolean;
}

/** The calls that have had their effect when they return. None of them waits for a server. */
export interface SyncCalls {
  /** Throws if the URI or the options are bad. */
  validate(call: [uri: string | null, options: ConnectOptions]): null;
  /** Makes a client, which connects when it is used. */
  create(call: [client: Id, settings: Settings]): null;
  /** A client has a place once it has connected. It is text for people, and equal for clients that exclude each other. */
  place(client: Id): string | null;
  /** The name of a list or of the jobs is a prefix. */
  open(
    call: [
      cursor: Id,
      client: Id,
      kind: 'list' | 'watch' | 'jobs' | RunnerKind,
      name: string,
      options: object,
    ],
  ): null;
  /** Whether the rate still lets the caller of a turn or a section start. A turn is gone if so. */
  startInTime(call: Id): boolean;
  /** Has a runner start no more runs. */
  stop(cursor: Id): null;
  /** As the port's `discard`, but leaves leases to expire. Gives whether any was held. */
  abandon(call: Id): boolean;
  /** Lets go of what the calls in the latest batch of deliveries have produced, and gives their ids. */
  recall(call: null): Id[];
  /** Gives the options of `close` in milliseconds, or throws if they are bad. */
  closeTimes(options: object): [grace: number | null, timeout: number | null];
  /** An error's message as a history would keep it: with its secrets masked, and cut short. */
  summary(message: string): string;
  limits(call: null): { names: number; partitions: number; valueBytes: number };

  /** Gives the name of a new test store. */
  createStore(now: number): string;
  /** A time is the addon's own value. */
  timeAfter(call: [store: string, duration: Duration]): object;
  /** False if it has stopped early, because there is something to receive. */
  advanceTo(call: [store: string, time: object]): boolean;
  outage(call: [store: string, isOn: boolean]): null;
  lose(call: [store: string, name: string]): null;
}

export type Granted = [
  name: string,
  token: number,
  previous: Json<Previous> | null,
  attempt: [tick: number, attempt: number] | null,
  storedName: string,
  isExclusive: boolean,
];

/** An empty page is the last. */
export type Page<Item = unknown> = Outcome<Json<Item>>[];

export type RunnerKind = 'schedule' | 'elect' | { spread: number | string[] };

/**
 * The end comes when the runner has stopped or its client has closed. With a `partition`, the call has produced the cursor of
 * that one's election.
 */
export type Step =
  | Granted[]
  | { partition: string }
  | { error: ErrorFields; tick: number | null; attempt: number | null; final: boolean }
  | 'again'
  | 'end';

/** A body that was refused never started. A failed one has its message, if a history wants that. */
export type BodyEnd = { succeeded: Success } | { refused: string } | { failed: string | null };

export interface Success {
  /** The result, if it is shared. */
  json?: string;
  /** In place of the call's own option. */
  remember?: Duration;
}

export type Outcome<T> = { Ok: T; Err?: undefined } | { Ok?: undefined; Err: ErrorFields };

export type Delivery =
  | [call: Id, outcome: Outcome<unknown>]
  | ['event', Event]
  | ['ask', [ask: Id, link: Id, Ask]]
  | ['cancel', ask: Id]
  | ['check', [link: Id, patience: number]]
  | ['unlink', link: Id];

export type Event = [
  name: string,
  fields: { lock?: string; token?: number; message?: string; error?: ErrorFields },
  client: Id,
  call: Id | null,
];

/** A `LockError` on its way here. */
export interface ErrorFields {
  code: LockErrorCode;
  message: string;
  lock: string | null;
  holder: string | null;
  reason: LossReason | 'released' | null;
  retryAfter?: number;
}

type Json<T> = T extends Date ? string : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;

export function toError(
  { code, message, lock, holder, reason, retryAfter }: ErrorFields,
  extra?: { value: unknown },
): LockError {
  return new LockError(code, message, {
    ...(lock !== null && { lock }),
    ...(holder !== null && { holder }),
    ...(retryAfter !== undefined && { retryAfter }),
    ...(reason !== null && reason !== 'released' && { reason }),
    ...extra,
  });
}

/** The fields of `LockInfo`, `JobInfo`, `Run` and their parts that are dates. JSON has those as text. */
const DATES = new Set([
  'now',
  'at',
  'tick',
  'nextTick',
  'lockedAt',
  'renewedAt',
  'expiresAt',
  'startedAt',
  'finishedAt',
  'until',
]);

/** Changes `json` in place. */
export function withDates<T>(json: Json<T>): T {
  const fields = json as Record<string, unknown>;
  for (const key in fields) {
    const value = fields[key];
    if (typeof value === 'object') withDates<unknown>(value);
    else if (typeof value === 'string' && DATES.has(key)) fields[key] = new Date(value);
  }
  return json as T;
}
