/// <reference lib="esnext.disposable" preserve="true" />

/** Milliseconds, or text with a unit: `'500ms'`, `'1.5s'`, `'5 min'`, `'1h30m'`, `'2 days'`. */
export type Duration = number | string;

/** Why a lease is no longer held. Later releases may add reasons. */
export type LossReason = 'expired' | 'revoked' | 'maxHold' | 'removed' | 'closed' | 'fenced';

/** `expired` means that a lease had run out unreleased. It has now been cleared. */
export type LockStatus = 'available' | 'expired' | `locked by ${string}`;

/** Settings for a client. Processes exclude each other only in the same database and collection. */
export interface ConnectOptions {
  /** By default the one in the URI's path, or else `mongo_locked`. */
  database?: string | undefined;
  /** By default `locks`. */
  collection?: string | undefined;
  /** The label that others see on this client's leases, by default `host:pid`. */
  holder?: string | undefined;
  /** How long a call tries to reach MongoDB, by default 10 s. A waiter that is in the queue keeps trying. */
  timeout?: Duration | undefined;
  /** Whether to create the TTL index that removes idle documents, by default true. Locks work without it. */
  createIndexes?: boolean | undefined;
}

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
}

/** How to run a job once. Give either `every` or `remember`. It runs alone, so `reentrant` cannot be `true`. */
export type OnceOptions = Omit<LockOptions, 'shared' | 'limit'> &
  (
    | {
        /**
         * The period of the caller's schedule. A success is remembered for half of it, so no tick is doubled
         * or missed while the callers fire within that half.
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

/** `busy` means that someone else is running the job, and `done` that it has succeeded already. */
export type OnceResult<T> = { ran: true; value: T } | { ran: false; reason: 'busy' | 'done' };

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

/** A granted lock. It is renewed on a native thread, so it survives a blocked event loop. */
export interface Lease extends AsyncDisposable {
  /** The name of the lock. */
  readonly name: string;
  /** The fencing token: higher than that of every earlier lease on this name. */
  readonly token: number;
  /** Whether the lease is held right now. This turns false before anyone else can enter, and stays false. */
  readonly isHeld: boolean;
  /** Aborts with a `LockError` when the lease is lost or the client starts to close, but not on release. */
  readonly signal: AbortSignal;
  /** The last holder, if it died or was revoked instead of releasing, and so may have left work half done. */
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
}

/** A holder that died or was revoked instead of releasing. */
export interface Previous {
  holder: string;
  token: number;
  /** When it expired or was revoked. */
  at: Date;
  reason: 'expired' | 'revoked';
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
  /** The granted leases. One that expired before `now` is dead, and stays until the next write drops it. */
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

  /** Runs `body` under the lock unless it has succeeded lately. A failure leaves the job to the next caller. */
  once<T>(name: string, options: OnceOptions, body: (lease: Lease) => T): Promise<OnceResult<Awaited<T>>>;

  /**
   * Tries once to take a fixed lease, which is not renewed and stays when the process exits. `false` always
   * means that the lock is busy.
   *
   * @param expireAt From 100 ms to 30 days ahead: a `Date`, milliseconds since 1970, ISO 8601 text with a zone,
   * or a duration in text such as `'60s'`.
   * @param processId A string is an identity that any process may use. A number counts only in this process.
   */
  acquireLock(name: string, expireAt: Date | string | number, processId: string | number): Promise<boolean>;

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
   * Inside one of those bodies it does not wait. Bare leases stop renewing, and fixed leases stay.
   */
  close(): Promise<void>;
}
