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
   * leases and elections take no `maxHold` from here.
   */
  defaults?: Pick<LockOptions, 'ttl' | 'wait' | 'maxHold'> | undefined;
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
   * ever, and `tryAcquire` and `once` try once.
   */
  wait?: Duration | undefined;
  /** Cancels the wait, which then rejects with the signal's reason. It has no effect on a granted lease. */
  signal?: AbortSignal | undefined;
  /** Holds together with other shared callers, and with nobody else. */
  shared?: boolean | undefined;
  /** Makes the lock a semaphore for 1 to 200 holders. Callers that give different limits take turns. */
  limit?: number | undefined;
  /** Takes this many of the `limit`, all or nothing and in order of arrival. By default it is 1. */
  weight?: number | undefined;
  /**
   * Loses the lease this long after the grant, so that a hung holder cannot block others for ever. For several
   * names, it starts when all are granted.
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
  /** Keeps the run for `history`, which a job with `cron` always does. It needs a call with a body. */
  history?: boolean | undefined;
}

/** How to run a job once. Give either `every` or `remember`. It runs alone, so `reentrant` cannot be `true`. */
export type OnceOptions = Omit<LockOptions, 'shared' | 'limit' | 'weight'> & {
  /** Runs the job under the lock whatever is marked, and leaves the mark alone. */
  force?: boolean | undefined;
  /** Gives a run's result to the callers that find the job done. */
  share?: boolean | undefined;
} & (
    | {
        /**
         * The period of the caller's schedule. A success is remembered for half of it, so no tick is doubled
         * or missed while the callers fire within that half. Where they may not, or a late run must not count
         * for the next tick, use `cron`.
         */
        every: Duration;
        remember?: undefined;
      }
    | {
        /** How long after its start a success keeps the job from running again. */
        remember: Duration;
        every?: undefined;
      }
  );

/** How to run a job once for each tick of a schedule. Ticks go by the server's clock. */
export interface CronOptions extends Omit<LockOptions, 'shared' | 'limit' | 'weight' | 'history'> {
  /** Five fields, or six with the second first; or `@daily` and its kin; or like `@every 90s`, counted from 1970. */
  cron: string;
  /** An IANA name, by default UTC. A job at a fixed time runs once on both days when the clocks change. */
  timeZone?: string | undefined;
  /**
   * How many runs may begin for one tick: 1 to 1,000, by default 3. Each is counted before its body starts, so 1
   * means at most once.
   */
  attempts?: number | undefined;
}

/** How a schedule runs. Its `signal` stops it. */
export interface ScheduleOptions extends CronOptions {
  /** How long after a failure or a death the next attempt comes, by default 10 s. */
  retryDelay?: Duration | undefined;
  /** How late the latest tick may start after downtime or a long run. By default it may until the next tick. */
  catchUp?: Duration | undefined;
  /** Takes the body's errors and any `LockError`, which otherwise become process warnings. */
  onError?: ((error: unknown) => unknown) | undefined;
}

/** A schedule that this process takes part in. */
export interface Schedule {
  /** Starts no more runs here, and waits for one that is under way. Inside the body of any job with ticks it does not wait. */
  stop(): Promise<void>;
}

/** What a run of a job with `cron` is for. */
export interface Attempt {
  /** The instant of the schedule, however late the run is. */
  tick: Date;
  /** Which run at that tick this is, from 1. */
  attempt: number;
}

/** One run of a job. Its times are the database server's. */
export interface Run {
  /** A job without `cron` has none. */
  tick: Date | null;
  attempt: number;
  holder: string;
  token: number;
  startedAt: Date;
  /** When it ended, if its process lived to say so. */
  finishedAt: Date | null;
  /** `lost` means that it lost its lease before it ended, and `died` that its process never said how it ended. */
  outcome: 'running' | 'succeeded' | 'failed' | 'lost' | 'died';
  /** The first 1 KB of its error's message. */
  error: string | null;
}

/** Which runs to read. */
export interface HistoryOptions {
  /** At most this many, from the newest. */
  limit?: number | undefined;
}

/** The result of `once` with `share`. With `done`, the value is that of another caller's run, read back from JSON. */
export type SharedResult<T> =
  | { ran: true; value: T }
  | { ran: false; reason: 'done'; value: T }
  | { ran: false; reason: 'busy'; value?: undefined };

/** `busy` means that someone else is running the job, and `done` that it has succeeded already. */
export type OnceResult<T> = { ran: true; value: T } | { ran: false; reason: 'busy' | 'done' };

/** How to stand for election. With a `limit`, that many processes lead at once. */
export interface ElectOptions
  extends Pick<LockOptions, 'ttl' | 'maxHold' | 'holder' | 'limit' | 'weight' | 'history'> {
  /** Stops the election, as `stop` does. */
  signal?: AbortSignal | undefined;
  /** Takes the body's errors and any `LockError`, which otherwise become process warnings. */
  onError?: ((error: unknown) => unknown) | undefined;
}

/** This process's part in an election. */
export interface Election {
  /** Whether the body is running here and its lease is held. */
  readonly isLeader: boolean;
  /** Leaves the queue, or signals the body, waits for it and releases. Inside a body that is itself being stopped, it does not wait. */
  stop(): Promise<void>;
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

/** Which locks to list. */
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

/** A client for the locks in one collection. Every failure is a rejection with a `LockError`. */
export interface Locks {
  /** Native wherever the addon loads, unless `MONGO_LOCKED_RUNTIME` forces one. */
  readonly runtime: Runtime;

  /** Resolves if this client can read its collection on the primary, for a readiness check. It takes no lock. */
  ping(): Promise<void>;

  /**
   * Waits for the lock, runs `body`, and releases on every way out.
   *
   * The body's own error wins. If it succeeds after the lease was lost, the call rejects with `LOST` and the
   * body's result as `value`. A release that merely fails is retried in the background and is no error.
   */
  withLock<T>(name: string, body: (lease: Lease) => T): Promise<Awaited<T>>;
  /** Waits for the lock as `options` say, runs `body`, and releases on every way out. */
  withLock<T>(name: string, options: LockOptions | undefined, body: (lease: Lease) => T): Promise<Awaited<T>>;
  /** Takes several locks without risk of deadlock. The body gets their leases in the order of the names. */
  withLock<const Names extends readonly string[], T>(
    names: Names,
    body: (leases: { -readonly [Index in keyof Names]: Lease }) => T,
  ): Promise<Awaited<T>>;
  /** Takes several locks without risk of deadlock. The `wait` is for all of them together. */
  withLock<const Names extends readonly string[], T>(
    names: Names,
    options: LockOptions | undefined,
    body: (leases: { -readonly [Index in keyof Names]: Lease }) => T,
  ): Promise<Awaited<T>>;

  /** Waits for the lock, first come, first served. Rejects with `BUSY` if the `wait` runs out. */
  acquire(name: string, options?: LockOptions): Promise<Lease>;

  /** Takes the lock if it is free, and gives `null` if it is busy. A failure is never `null`. */
  tryAcquire(name: string, options?: LockOptions): Promise<Lease | null>;

  /**
   * Runs `body` once for the tick that this call belongs to: the latest, or the next if that is under 5 s and a tenth
   * of the gap away. A tick is done after one success, or once its `attempts` have begun.
   */
  once<T>(
    name: string,
    options: CronOptions & Pick<OnceOptions, 'force'>,
    body: (lease: Lease, attempt: Attempt) => T,
  ): Promise<OnceResult<Awaited<T>>>;
  /**
   * Runs `body` unless it has succeeded lately, and then gives that run's result. The result must be JSON of at most
   * 1 MB. If it is not, the call rejects with `INVALID_ARGUMENT` and the result as `value`, and nothing is marked.
   */
  once<T>(
    name: string,
    options: OnceOptions & { share: true },
    body: (lease: Lease) => T,
  ): Promise<SharedResult<Awaited<T>>>;
  /** Runs `body` under the lock unless it has succeeded lately. A failure leaves the job to the next caller. */
  once<T>(name: string, options: OnceOptions, body: (lease: Lease) => T): Promise<OnceResult<Awaited<T>>>;

  /**
   * Runs `body` once on every tick, in one of the processes that call this, and keeps Node alive until it is stopped
   * or the client closes. Any process tries a tick again if its run fails or dies. Runs never overlap, and a name
   * that is new waits for its first tick.
   *
   * A bad argument is thrown at once. No later error ends the schedule.
   */
  schedule(
    name: string,
    options: ScheduleOptions,
    body: (lease: Lease, attempt: Attempt) => unknown,
  ): Schedule;

  /** Runs `body` whenever this process leads, with the default options. */
  elect(name: string, body: (lease: Lease) => unknown): Election;
  /**
   * Runs `body` whenever this process leads, and keeps Node alive until it is stopped or the client closes. The body
   * should end when its lease's `signal` aborts. When it ends, the lock passes on and this process stands again, after
   * a back-off if it failed.
   *
   * A bad argument is thrown at once. No later error ends the election, not even an outage at start-up.
   */
  elect(name: string, options: ElectOptions | undefined, body: (lease: Lease) => unknown): Election;

  /**
   * Gives a lock's state now, and then whenever its holders change. It leaves out the leases that have expired, so a
   * dead holder is gone at its expiry. It only reads, and a slow reader skips states.
   *
   * It ends when the client closes. Once it has given a state, it rides out any outage.
   */
  watch(name: string, options?: WatchOptions): AsyncIterable<LockInfo>;

  /**
   * Takes over a lease that was detached, in any process or language. It has the same token and renews again. Rejects
   * with `BUSY` while somebody else has it resumed, and with `LOST` once it has ended.
   */
  resume(handle: string, options?: ResumeOptions): Promise<Lease>;
  /** Takes a detached lease over, runs `body`, and releases on every way out unless the body detaches it again. */
  resume<T>(handle: string, body: (lease: Lease) => T): Promise<Awaited<T>>;
  /** Takes a detached lease over as `options` say, runs `body`, and releases unless the body detaches it again. */
  resume<T>(
    handle: string,
    options: ResumeOptions | undefined,
    body: (lease: Lease) => T,
  ): Promise<Awaited<T>>;

  /**
   * The last 20 runs of a job, newest first, and then its last success if that is older. They are kept for 90 days
   * after the latest run, or until two more ticks have passed if that is later.
   */
  history(name: string, options?: HistoryOptions): Promise<Run[]>;

  /**
   * Drops a job's mark, its shared value and the count of its tick's attempts, so that the next caller runs it. Says
   * whether there was any of those. A run that is under way still leaves its mark.
   */
  forget(name: string): Promise<boolean>;

  /**
   * Takes a fixed lease, which is not renewed and stays when the process exits. It tries once unless it has a `wait`.
   * `false` always means that the lock is busy.
   *
   * @param expireAt From 100 ms to 30 days ahead: a `Date`, milliseconds since 1970, ISO 8601 text with a zone,
   * or a duration in text such as `'60s'`. A duration counts from the grant. A date stays the lease's end, so a wait
   * ends by then too.
   * @param processId A string is an identity that any process may use. A number counts only in this process.
   */
  acquireLock(
    name: string,
    expireAt: Date | string | number,
    processId: string | number,
    options?: AcquireLockOptions,
  ): Promise<boolean>;

  /** Releases the fixed lease of `processId`, and says whether it still had one. */
  releaseLock(name: string, processId: string | number): Promise<boolean>;

  /** Makes the fixed lease of `processId` last at least until `expireAt`, and says whether it still had one. */
  extendLock(name: string, expireAt: Date | string | number, processId: string | number): Promise<boolean>;

  /** Says who holds the lock, by a lease of any kind. It clears a lease that has run out. */
  getLockStatus(name: string): Promise<LockStatus>;

  /** Reads a lock, and changes nothing. */
  inspect(name: string): Promise<LockInfo>;

  /**
   * Reads the locks in use, in order of name and a page at a time. If a document is unreadable, its
   * `INCOMPATIBLE` error is thrown after the others have been yielded.
   */
  list(options?: ListOptions): AsyncIterable<LockInfo>;

  /**
   * Stops one lease from renewing, and says whether it was still there. The lock passes on when its holder lets
   * go or expires, so exclusion holds. Revoking `last.token` clears the mark of `once`.
   */
  revoke(name: string, options: RevokeOptions): Promise<boolean>;

  /**
   * Rejects waiters and new calls, signals holders, and waits until running bodies have ended and released.
   * Inside one of those bodies it does not wait. Bare leases stop renewing, and fixed and detached leases stay.
   */
  close(options?: CloseOptions): Promise<void>;
}
