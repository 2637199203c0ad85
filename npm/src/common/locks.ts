import type { JsonForm } from './json-form.js';
import type {
  AcquireLockOptions,
  Attempt,
  CloseOptions,
  Duration,
  Election,
  ElectOptions,
  ForgetOptions,
  HistoryOptions,
  JobInfo,
  Lease,
  ListOptions,
  LockInfo,
  LockOptions,
  LockStatus,
  OnceOptions,
  OnceResult,
  PauseOptions,
  RememberOptions,
  ResumeOptions,
  RevokeOptions,
  Run,
  RunOptions,
  Runtime,
  Schedule,
  ScheduleOptions,
  SharedResult,
  SharedValue,
  Spread,
  SpreadOptions,
  ThrottleOptions,
  TickOptions,
  WatchOptions,
} from './types.js';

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
  /** Takes up to 1,000 locks without risk of deadlock. The body gets their leases in the order of the names. */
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
   * Gives the value of a recent run, or else runs `body` for it. Every caller waits for it, and gets a copy of its own that
   * is read back from JSON. That may be at most 1 MB. If the result is no such JSON, the call rejects with
   * `INVALID_ARGUMENT` and the result as `value`, and nothing is marked.
   */
  once<T>(
    name: string,
    options: RememberOptions<Awaited<T>> & RunOptions & { share: true; wait?: 'forever' | undefined },
    body: (lease: Lease) => T,
  ): Promise<SharedValue<JsonForm<Awaited<T>>>>;
  /** Shares one value for each tick. A failure leaves it to the next caller, however many have failed. */
  once<T>(
    name: string,
    options: TickOptions & RunOptions & { share: true; attempts?: undefined; wait?: 'forever' | undefined },
    body: (lease: Lease, attempt: Attempt) => T,
  ): Promise<SharedValue<JsonForm<Awaited<T>>>>;
  /** Shares a value, and gives `busy` if the `wait` for it runs out. */
  once<T>(
    name: string,
    options: RememberOptions<Awaited<T>> & RunOptions & { share: true },
    body: (lease: Lease) => T,
  ): Promise<SharedResult<JsonForm<Awaited<T>>>>;
  /** Shares one value for each tick, and gives `busy` if the `wait` for it runs out. */
  once<T>(
    name: string,
    options: TickOptions & RunOptions & { share: true; attempts?: undefined },
    body: (lease: Lease, attempt: Attempt) => T,
  ): Promise<SharedResult<JsonForm<Awaited<T>>>>;
  /**
   * Runs `body` once for the tick that this call belongs to: the latest, or the next if that is under 5 s and a tenth
   * of the gap away. A tick is `done` after one success, and has `failed` once its `attempts` are used up.
   */
  once<T>(
    name: string,
    options: TickOptions & RunOptions & { share?: false | undefined },
    body: (lease: Lease, attempt: Attempt) => T,
  ): Promise<OnceResult<Awaited<T>>>;
  /** Runs `body` under the lock unless it has succeeded lately. A failure leaves the job to the next caller. */
  once<T>(
    name: string,
    options: OnceOptions<Awaited<T>>,
    body: (lease: Lease) => T,
  ): Promise<OnceResult<Awaited<T>>>;

  /**
   * Runs `body` once on every tick, in one of the processes that call this, and keeps Node alive until it is stopped
   * or the client closes. Any process tries a tick again if its run fails or dies. Runs never overlap, and a name
   * that is new waits for its first tick.
   *
   * Each run starts in an async context of its own, with nothing of this call's. A bad argument is thrown at once, and
   * so is a name that has another timetable on this client. No later error ends the schedule.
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
   * Shares partitions evenly among the processes that call this, and runs `body` for each one that this process owns. It is
   * `elect` for each, on the lock `name/partition`. A partition moves only to even things out, and its body should then end
   * when its lease's `signal` aborts, since the next one starts only after it.
   *
   * It keeps Node alive until it is stopped or the client closes. A bad argument is thrown at once, and no later error ends it.
   */
  spread(name: string, options: SpreadOptions, body: (lease: Lease, partition: string) => unknown): Spread;

  /**
   * Resolves when the rate lets this caller go, in order of arrival. Across all processes, no span of the rate's period has more
   * starts than the rate plus `burst`. It takes no lock.
   */
  throttle(name: string, options: ThrottleOptions): Promise<void>;

  /**
   * Lets no caller of the rate `name` go for this long, as after a 429. That reaches other processes within a second. A number
   * under 1000 is refused as a likely count of seconds.
   */
  backOff(name: string, duration: Duration): Promise<void>;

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
   * The last 20 runs of a job, newest first, and then its last success and its last failure if those are older. They are
   * kept for 90 days after the latest run, or until two more ticks have passed if that is later.
   */
  history(name: string, options?: HistoryOptions): Promise<Run[]>;

  /**
   * Drops a job's mark, its shared value and the count of its tick's attempts, so that the next caller runs it. Says
   * whether there was any of those. A run that is under way is not remembered either.
   */
  forget(name: string, options?: ForgetOptions): Promise<boolean>;

  /**
   * Reads every job, in order of name and a page at a time. A job is a name that has been used with `cron` or `every`,
   * except to share a value. If a document is unreadable, its `INCOMPATIBLE` error is thrown after the others have been yielded.
   */
  jobs(options?: ListOptions): AsyncIterable<JobInfo>;

  /**
   * Keeps every process from starting a job, and says whether there is such a job. A run that is under way goes on, and a
   * forced one still starts. The ticks that come in a pause are never caught up. Pausing again replaces the options.
   */
  pause(name: string, options?: PauseOptions): Promise<boolean>;

  /** Ends a job's pause if it has one, and says whether there is such a job. */
  unpause(name: string): Promise<boolean>;

  /**
   * Has one of a job's schedules make a forced run within 5 s, even in a pause, and says whether there is such a job. It does
   * not wait for that run. A trigger lapses if no schedule has taken it in a minute.
   */
  trigger(name: string): Promise<boolean>;

  /**
   * Takes a job that has left the code off the list of `jobs`, and says whether there was such a job. It stops nothing: a
   * process that still has the job puts it back.
   */
  retire(name: string): Promise<boolean>;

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
   * Reads the locks that are held or waited for, in order of name and a page at a time. If a document is unreadable, its
   * `INCOMPATIBLE` error is thrown after the others have been yielded.
   */
  list(options?: ListOptions): AsyncIterable<LockInfo>;

  /**
   * Stops one lease from renewing, and says whether it was still there. The lock passes on when its holder lets
   * go or expires, so exclusion holds. Revoking `last.token` clears the mark of `once`.
   */
  revoke(name: string, options: RevokeOptions): Promise<boolean>;

  /**
   * Stops this client's schedules, elections and spreads, and any that are started later. Every other call is still served, so
   * drain first, then close your server, and then `close`.
   *
   * A leader is signalled, and a scheduled run is left to finish. It waits until those bodies have ended and released, or a
   * `close` has timed out. Inside one of those bodies it does not wait.
   */
  drain(): Promise<void>;

  /**
   * Rejects waiters and new calls, signals holders, and waits until running bodies have ended and released.
   * Inside one of those bodies it does not wait. Bare leases stop renewing, and fixed and detached leases stay.
   */
  close(options?: CloseOptions): Promise<void>;
}
