/// <reference lib="esnext.disposable" preserve="true" />

/** Milliseconds, or text with a unit: `'500ms'`, `'1.5s'`, `'5 min'`, `'1h30m'`, `'2 days'`. */
export type Duration = number | string;

/** Why a lease is no longer held. Later releases may add reasons. */
export type LossReason = 'expired' | 'revoked' | 'maxHold' | 'removed' | 'closed' | 'fenced';

/** `expired` means that a lease had run out unreleased. It has now been cleared. */
export type LockStatus = 'available' | 'expired' | `locked by ${string}`;

/**
 * Where the locks are: a connection string, `memory://` for a store in this process, or the application's own
 * `MongoClient` or `Db`, or its Mongoose instance or connection.
 */
export type Source =
  | string
  | { db(...args: never[]): unknown; startSession(...args: never[]): unknown }
  | { databaseName: string; command(...args: never[]): unknown }
  | { getClient(): unknown }
  | { connection: { getClient(): unknown } };

/** Settings for a client. Processes exclude each other only in the same database and collection. */
export interface ConnectOptions {
  /**
   * By default that of a `Db`, or the one in the URI, or else `mongo_locked`. It is required if `dbName` or `useDb` has
   * taken the source to a database that its URI does not lead to.
   */
  database?: string | undefined;
  /** By default `locks`. */
  collection?: string | undefined;
  /** The label that others see on this client's leases, by default `host:pid`. */
  holder?: string | undefined;
  /** How long a call tries to reach MongoDB, by default 10 s. A waiter that is in the queue keeps trying. */
  timeout?: Duration | undefined;
  /** Whether to create the TTL index that removes idle documents, by default true. Locks work without it. */
  createIndexes?: boolean | undefined;
  /**
   * Text to store before every name, so that applications or tenants can share a collection. This client's callers never
   * see it. A client without it reaches the same lock by the whole name. It must not end in a letter or a digit.
   */
  prefix?: string | undefined;
  /**
   * For the calls that give none. The `wait` is only for `withLock` and `acquire`, so calls that try once still do. Fixed
   * leases, elections and jobs take no `maxHold` from here.
   */
  defaults?: Pick<LockOptions, 'ttl' | 'wait' | 'maxHold'> | undefined;
  /**
   * The most runs that this client's schedules make at once, by default any number. A client that is full leaves its ticks
   * to the others, and takes those that are still due when it has room.
   */
  maxJobs?: number | undefined;
}

/** The form in which the engine runs. Only the native one renews while the event loop is blocked. */
export type Runtime = 'native' | 'wasm';

/** How to take a lock. An unknown option is an error. */
export interface LockOptions {
  /**
   * How long a crashed holder blocks others: 100 ms to 30 days, by default 30 s. A live holder renews every
   * third of it, so the work may take longer. A number under 1000 is refused as a likely count of seconds.
   */
  ttl?: Duration | undefined;
  /**
   * How long to wait in the queue: a duration, 0 or `'forever'`. By default `acquire` and `withLock` wait for
   * ever, and so does `once` with `share`. Otherwise `once` and `tryAcquire` try once.
   */
  wait?: Duration | undefined;
  /** Cancels the wait, which then rejects with the signal's reason. It has no effect on a granted lease. */
  signal?: AbortSignal | undefined;
  /** Holds together with other shared callers, and with nobody else. */
  shared?: boolean | undefined;
  /** Makes the lock a semaphore for 1 to 200 holders. If callers give different limits, the lowest applies. */
  limit?: number | undefined;
  /** Takes this many of the `limit`, all or nothing and in order of arrival. By default it is 1. */
  weight?: number | undefined;
  /**
   * Also waits for this rate once it has the lock, within the same `wait`, as `throttle` does for the same name. Each call
   * counts as one, whatever its `weight`.
   */
  rate?: string | undefined;
  /** How many callers of the `rate` may start together after a quiet time, by default 1. */
  burst?: number | undefined;
  /**
   * Loses the lease this long after the grant, so that a hung holder cannot block others for ever. For several
   * names it starts when all are granted, and with a `rate` when the body does.
   * `'forever'` sets no limit, whatever the client's default.
   */
  maxHold?: Duration | undefined;
  /**
   * What to do inside a body that already holds this lock, instead of failing with `REENTERED`. `true` shares its
   * lease, which is then kept until the last body ends. `'wait'` queues like a stranger, whatever context this
   * call has inherited.
   */
  reentrant?: boolean | 'wait' | undefined;
  /** The label that others see on this lease, by default the client's. */
  holder?: string | undefined;
  /** Keeps the run for `history`, which a job with `cron` or `every` always does. It needs a call with a body. */
  history?: boolean | undefined;
}

/** How to run a job once. Give one of `cron`, `every` and `remember`. It runs alone, so `reentrant` cannot be `true`. */
export type OnceOptions<T = unknown> = (TickOptions | RememberOptions<T>) & RunOptions;

/** What any call of `once` may add. */
export interface RunOptions {
  /** Runs the job under the lock whatever is marked. It leaves the mark alone, unless it has a value to `share`. */
  force?: boolean | undefined;
  /** Gives a run's result to the callers that find the job done. */
  share?: boolean | undefined;
}

/** The options of a lock that a job takes. It runs alone, and has no rate. */
type JobLockOptions = Omit<LockOptions, 'shared' | 'limit' | 'weight' | 'rate' | 'burst'>;

/** How to run a job that is done for a time after each success. */
export interface RememberOptions<T = unknown> extends JobLockOptions {
  /**
   * How long after its start a success keeps the job from running again: a duration, `'forever'`, or a function that
   * gives one from what the body returned. If that gives 0 or less, the success is not remembered.
   */
  remember: Duration | ((value: T) => Duration);
  cron?: undefined;
  every?: undefined;
}

/** How to run a job that has ticks. */
export type TickOptions = ((CronOptions & { every?: undefined }) | (EveryOptions & { cron?: undefined })) & {
  remember?: undefined;
};

/** How to run a job once in each period. */
export interface EveryOptions extends JobLockOptions, Pick<CronOptions, 'attempts'> {
  /** 100 ms or more. It means `cron: '@every …'`, so the periods are counted from 1970 and `'1 day'` starts at 00:00 UTC. */
  every: Duration;
}

/** How to run a job once for each tick of a schedule. Ticks go by the server's clock. */
export interface CronOptions extends Omit<JobLockOptions, 'history'> {
  /** Five fields, or six with the second first; or `@daily` and its kin; or like `@every 90s`, counted from 1970. */
  cron: string;
  /**
   * An IANA name. Without one, here or as `CRON_TZ=Zone` before the expression, a `cron` is refused if this process's zone
   * and UTC would give different ticks. A job at a fixed time runs once on both days when the clocks change.
   */
  timeZone?: string | undefined;
  /**
   * How many runs may fail or die for one tick: 1 to 1,000, by default 3. A run that is interrupted does not count,
   * except that 1 means at most once.
   */
  attempts?: number | undefined;
}

/** How a schedule runs. Its `signal` stops it. */
export type ScheduleOptions = TickOptions & {
  /**
   * How long after a failure or a death the next attempt comes. By default it is 10 s and then six times longer each, up
   * to an hour and to a quarter of the gap between ticks.
   */
  retryDelay?: Duration | undefined;
  /** How late the latest tick may start after downtime or a long run. By default it may until the next tick. */
  catchUp?: Duration | undefined;
  /** Takes the body's errors and any `LockError`, which otherwise become process warnings. */
  onError?: ((error: unknown, context: ErrorContext) => unknown) | undefined;
};

/** What an error of a schedule, an election or a spread is about. */
export interface ErrorContext {
  /** For the body of a spread, that of its partition's lock. */
  name: string;
  /** Only an error about a run of a schedule has one. */
  tick: Date | null;
  /** A tick that was missed has none either. */
  attempt: number | null;
  /** Whether this tick will not be tried again. */
  final: boolean;
}

/** A schedule that this process takes part in. */
export interface Schedule {
  /** Starts no more runs here, and waits for one that is under way. Inside the body of any job with ticks it does not wait. */
  stop(): Promise<void>;
}

/** What a run of a job with `cron` or `every` is for. */
export interface Attempt {
  /** The instant of the schedule, however late the run is. */
  tick: Date;
  /** Which run at that tick this is, from 1. */
  attempt: number;
}

/** One run of a job. Its times are the database server's. */
export interface Run {
  /** A job without `cron` or `every` has none. */
  tick: Date | null;
  attempt: number;
  holder: string;
  token: number;
  startedAt: Date;
  /** When it ended, if its process lived to say so. */
  finishedAt: Date | null;
  /**
   * `interrupted` means that a shutdown cut it short, `lost` that it lost its lease before it ended, and `died` that its
   * process never said how it ended.
   */
  outcome: 'running' | 'succeeded' | 'failed' | 'interrupted' | 'lost' | 'died';
  /** The first 1 KB of the messages of its error and that error's causes, with secrets masked. */
  error: string | null;
  /** For a run of the command line: its command's exit code. */
  exitCode: number | null;
  /** For a failed run of the command line: the end of its command's output, if that was kept. */
  output: string | null;
}

/**
 * How a job is doing. If several apply, it is the first of these:
 *
 * - `paused`
 * - `overdue`: a tick is over a minute old and no run has begun, or a run has outlasted its next tick.
 * - `failing`: a run has failed, died or lost its lease, and none has succeeded since.
 * - `running`
 * - `ok`: it has succeeded, and has not failed since.
 * - `new`: no run has yet succeeded or failed.
 */
export type JobState = 'new' | 'ok' | 'running' | 'failing' | 'overdue' | 'paused';

/** A job as it was read. All times are the database server's. */
export interface JobInfo {
  name: string;
  /** Its expression, or `@every` and its period. It has none until a client of this version has run it. */
  cron: string | null;
  timeZone: string | null;
  state: JobState;
  /** The next tick that is not paused, if that is known. */
  nextTick: Date | null;
  /** It may be under way. */
  lastRun: Run | null;
  lastSuccess: Run | null;
  /** The latest run that has failed, died or lost its lease, or whose interruption has cost its tick. */
  lastFailure: Run | null;
  paused: PauseInfo | null;
}

/** Who paused a job, why, and for how long. */
export interface PauseInfo {
  /** The label of the client that paused it. */
  by: string;
  note: string | null;
  /** When it ends by itself, if it does. */
  until: Date | null;
}

/** How to pause a job. */
export interface PauseOptions {
  /** Why, for the next operator. At most 512 bytes. */
  note?: string | undefined;
  /**
   * When the pause ends by itself: a `Date`, milliseconds since 1970, ISO 8601 text with a zone, or a duration in text such
   * as `'2h'`. By default it lasts until `unpause`.
   */
  until?: Date | string | number | undefined;
}

/** Which success to forget. */
export interface ForgetOptions {
  /** Only that of the run with this token, so that many callers who find one value stale cause one refresh. */
  token?: number | undefined;
}

/** Which runs to read. */
export interface HistoryOptions {
  /** At most this many, from the newest. */
  limit?: number | undefined;
}

/** The result of `once` with `share`. The token is that of the run which made the value. */
export type SharedValue<T> =
  | { ran: true; value: T; token: number; reason?: undefined }
  | { ran: false; reason: 'done'; value: T; token: number };

/** The result of `once` with `share` and a `wait`, which may run out. */
export type SharedResult<T> =
  SharedValue<T> | { ran: false; reason: 'busy'; value?: undefined; token?: undefined };

/**
 * `busy` means that someone else is running the job, `done` that it has succeeded already, `failed` that its tick has
 * had all its attempts without a success, and `paused` that it is paused, or was when its tick came.
 */
export type OnceResult<T> =
  { ran: true; value: T; reason?: undefined } | { ran: false; reason: 'busy' | 'done' | 'failed' | 'paused' };

/** How to stand for election. With a `limit`, that many processes lead at once. */
export interface ElectOptions
  extends Pick<LockOptions, 'ttl' | 'maxHold' | 'holder' | 'limit' | 'weight' | 'history'> {
  /** Stops the election, as `stop` does. */
  signal?: AbortSignal | undefined;
  /** Takes the body's errors and any `LockError`, which otherwise become process warnings. */
  onError?: ((error: unknown, context: ErrorContext) => unknown) | undefined;
}

/** This process's part in an election. */
export interface Election {
  /** Whether the body is running here and its lease is held. */
  readonly isLeader: boolean;
  /** Leaves the queue, or signals the body, waits for it and releases. Inside a body that is itself being stopped, it does not wait. */
  stop(): Promise<void>;
}

/** How to share partitions with other processes. */
export interface SpreadOptions extends Omit<ElectOptions, 'limit' | 'weight'> {
  /** Up to 4,096 names, or a number for those from `'0'` up. */
  partitions: number | readonly string[];
}

/** This process's share of some partitions. */
export interface Spread {
  /** The partitions whose bodies are running here and hold their locks. */
  readonly owned: string[];
  /**
   * Leaves the partitions to the other processes: signals the bodies, waits for them and releases. Inside a body that is itself
   * being stopped, it does not wait.
   */
  stop(): Promise<void>;
}

/** How to wait for a rate. */
export interface ThrottleOptions extends Pick<LockOptions, 'burst' | 'signal'> {
  /** Such as `'100/min'`, `'10 per second'`, `'5/2s'` or `'1000/day'`. */
  rate: string;
  /** How much of the rate this caller takes, by default 1. */
  weight?: number | undefined;
  /** By default for ever. A caller whose wait cannot be met gets `BUSY` at once, with `retryAfter`, and uses up nothing. */
  wait?: Duration | undefined;
}

/** How to watch a lock. */
export interface WatchOptions {
  /** Ends the watch, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** How to detach a lease. */
export interface DetachOptions {
  /** How long it keeps the lock unless it is resumed: 100 ms to 30 days, by default the lease's own `ttl`. */
  ttl?: Duration | undefined;
}

/** How to take a detached lease over. It is shared as it was before. */
export interface ResumeOptions extends Pick<LockOptions, 'ttl' | 'maxHold' | 'holder' | 'signal'> {
  /** How long to wait for somebody who has it resumed to detach it again. By default it tries once. */
  wait?: Duration | undefined;
}

/** How `acquireLock` waits. */
export interface AcquireLockOptions extends Pick<LockOptions, 'signal'> {
  /** How long to wait in the queue: a duration or `'forever'`. By default it tries once. */
  wait?: Duration | undefined;
}

/** How to close a client. */
export interface CloseOptions {
  /**
   * How long the calls and leases that are under way get to finish undisturbed, by default 0. Meanwhile only their own
   * bodies may ask for further locks. Schedules start no more runs, and a leader is signalled at once.
   */
  grace?: Duration | undefined;
  /** Resolves this long after the call even if a body hangs, whose lease is then lost and left to expire. */
  timeout?: Duration | undefined;
  /** Also releases the leases that have no body, once the grace is over. */
  release?: boolean | undefined;
}

/** Which locks or jobs to list. */
export interface ListOptions {
  /** Only the names that start with this. At most 512 bytes. */
  prefix?: string | undefined;
}

/** Which lease to revoke, and how. */
export interface RevokeOptions {
  /** The lease's token. Naming it keeps a slow operator from hitting its successor. */
  token: number;
  /** Frees the lock at once. The old holder's code may then run beside the next holder's. */
  now?: boolean | undefined;
  /** Why, for the next holder and the next operator. At most 512 bytes. */
  note?: string | undefined;
}

/** A granted lock. With a URI and the native runtime, its renewals go on through a blocked event loop. */
export interface Lease extends AsyncDisposable {
  /** The name of the lock. */
  readonly name: string;
  /** The fencing token: higher than that of every earlier lease on this name. */
  readonly token: number;
  /** Whether the lease is held right now. This turns false before anyone else can enter, and stays false. */
  readonly isHeld: boolean;
  /** Aborts with a `LockError` when the lease is lost, the client closes or its election stops, but not on release. */
  readonly signal: AbortSignal;
  /** The last holder, if it died, or was revoked or cancelled, instead of releasing, and so may have left work half done. */
  readonly previous: Previous | null;
  /**
   * Releases the lock and waits until it is free. Calling it again gives the same outcome.
   *
   * Rejects with `LOST` if the lease had been lost, and with `UNAVAILABLE` if MongoDB did not answer in time.
   * The release is then retried in the background.
   *
   * The lock is kept while another body shares it through `reentrant`. So it is in the body of `once`, until that
   * ends: the release is what marks the job as done.
   */
  release(): Promise<void>;
  /**
   * Stops renewing and holding, and gives a handle with which any process can `resume` the lease. The handle is safe in
   * a URL, in JSON and in a shell, and stays the same when the lease is detached again. Whoever has it can take the
   * lease or end it.
   *
   * Rejects with `LOST` if the lease is not held, and with `UNAVAILABLE` if MongoDB did not answer in time. The lease
   * is then released in the background. The lease of `once`, or one shared through `reentrant`, cannot be detached.
   */
  detach(options?: DetachOptions): Promise<string>;
}

/** A holder that died or was revoked instead of releasing, or one in Rust whose body was cancelled in mid-run. */
export interface Previous {
  holder: string;
  token: number;
  /** When it expired, or was revoked or cancelled. */
  at: Date;
  reason: 'expired' | 'revoked' | 'cancelled';
  /** The label of the client that revoked it. */
  by: string | null;
  /** The reason given for revoking it. */
  note: string | null;
}

/** A lock as it was read. All times are the database server's. */
export interface LockInfo {
  name: string;
  /** When it was read. */
  now: Date;
  /** The granted leases. One that has `expired` is dead, and stays until the next write drops it. */
  holders: LeaseInfo[];
  /** The queue, in order. A client with many callers waiting shows only its first few. */
  waiters: LeaseInfo[];
  /**
   * How many more clients wait behind those, since a lock's document has places for only 12.
   * One that has died is counted for up to a minute.
   */
  queued: number;
  /** The last holder that died or was revoked, until a successor has released. */
  previous: Previous | null;
  /** The last success of `once`. */
  last: Mark | null;
}

/** A holder or a waiter. */
export interface LeaseInfo {
  holder: string;
  host: string;
  pid: number;
  /** This names it to `revoke`. */
  token: number;
  /** When it started on its grant. A waiter has none, nor has a holder in its first moments after waiting. */
  lockedAt: Date | null;
  renewedAt: Date;
  /** When it expires unless it renews. */
  expiresAt: Date;
  /** Whether it was taken with `shared`. */
  shared: boolean;
  /** The `limit` that it gave, which is 1 for a mutex. A shared lease has none. */
  limit: number | null;
  /** How much of that limit it takes. */
  weight: number;
  /** Whether it had expired when it was read, and so blocks nobody. */
  expired: boolean;
  /** Whether it is detached, and waits to be resumed. */
  detached: boolean;
  /** The locks that calls inside its body have waited for, for a second or more. */
  waitingFor: string[];
  /** Whether it came from `acquireLock`, and so does not renew. */
  fixed: boolean;
  /** Set if it has been revoked and has not yet let go. */
  revoked: Revocation | null;
}

/** Who revoked a lease, and why. */
export interface Revocation {
  at: Date;
  by: string;
  note: string | null;
}

/** A success of `once`. */
export interface Mark {
  holder: string;
  /** Revoking this clears the mark. */
  token: number;
  startedAt: Date;
  finishedAt: Date;
  /** From when the job may run again. */
  until: Date;
}
