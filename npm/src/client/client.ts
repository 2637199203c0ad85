import { runtime } from '../bridge/addon.js';
import { call, check, discard, nextId, port, StartedCall } from '../bridge/calls.js';
import { type Failure, type Id, toError, toLockInfo, toRun } from '../bridge/protocol.js';
import type { Locks } from '../common/locks.js';
import type {
  CloseOptions,
  Duration,
  Election,
  LockInfo,
  LockStatus,
  Run,
  Runtime,
  Schedule,
} from '../common/types.js';
import * as read from './arguments.js';
import { type Caller, Grant } from './grant.js';
import { Lease } from './lease.js';
import { runOnce } from './once.js';
import { startElection, startSchedule, type Target } from './runner.js';
import { enclosingGrants, enclosingTurns, giveUpOnTurns, takeTurn } from './turn.js';
import { startWait } from './wait.js';

/** Frees the cursor of a list or a watch whose reader walked away without ending it. */
const unfinishedCursors = new FinalizationRegistry(discard);

/** Takes `unknown` because JavaScript may pass anything. `Locks` has the types and the documentation. */
export class Client implements Locks {
  readonly #id: Id;
  readonly #onClose: () => void;
  #closed: Promise<void> | undefined;

  constructor(id: Id, onClose: () => void) {
    this.#id = id;
    this.#onClose = onClose;
  }

  static callerOf(locks: Locks): Caller {
    return { client: locks, id: (locks as Client).#id };
  }

  get runtime(): Runtime {
    return runtime();
  }

  async ping(): Promise<void> {
    await call('ping', this.#id);
  }

  async withLock<T>(name: unknown, ...rest: unknown[]): Promise<T> {
    const [options, work] = read.optionsAndBody(rest);
    const isSingle = typeof name === 'string';
    const names = isSingle ? [read.text(name, 'name')] : read.names(name, 'name');
    const { signal, ...terms } = read.lockOptions(options, 'options');
    const body = read.body(work);

    const id = nextId();
    const started = startWait(names, 'begin', [this.#id, names, terms, enclosingGrants()], id, signal);
    const granted = started.finish(await started.outcome);
    const grant = new Grant(Client.callerOf(this), id, granted);
    return (await takeTurn(grant, terms, (leases) => body(isSingle ? leases[0] : leases))) as T;
  }

  once<Result>(name: unknown, options: unknown, body: unknown): Promise<Result> {
    return runOnce(Client.callerOf(this), name, options, body) as Promise<Result>;
  }

  schedule(...args: unknown[]): Schedule {
    return startSchedule(args, this.#target());
  }

  elect(...args: unknown[]): Election {
    return startElection(args, this.#target());
  }

  async resume<T>(handle: unknown, ...rest: unknown[]): Promise<T> {
    const [options, work] = read.optionsAndBody(rest);
    const text = read.text(handle, 'handle');
    if (work === undefined) return (await this.#takeBare('resume', text, options)) as T;
    const { signal, ...terms } = read.resumeOptions(options, 'options');
    const body = read.body(work);

    const id = nextId();
    const started = startWait([], 'beginResumed', [this.#id, text, terms, enclosingGrants()], id, signal);
    const granted = started.finish(await started.outcome);
    const grant = new Grant(Client.callerOf(this), id, granted, { isResumed: true });
    return (await takeTurn(grant, {}, ([lease]) => body(lease))) as T;
  }

  async history(name: unknown, options?: unknown): Promise<Run[]> {
    const lock = read.text(name, 'name');
    const { limit } = read.historyOptions(options, 'options');
    return (await call('history', [this.#id, lock])).slice(0, limit).map(toRun);
  }

  async forget(name: unknown, options?: unknown): Promise<boolean> {
    const lock = read.text(name, 'name');
    const { token = null } = read.forgetOptions(options, 'options');
    return await call('forget', [this.#id, lock, token]);
  }

  acquire(name: unknown, options?: unknown): Promise<Lease> {
    return this.#takeBare('acquire', name, options) as Promise<Lease>;
  }

  tryAcquire(name: unknown, options?: unknown): Promise<Lease | null> {
    return this.#takeBare('tryAcquire', name, options);
  }

  async acquireLock(
    name: unknown,
    expireAt: unknown,
    processId: unknown,
    options?: unknown,
  ): Promise<boolean> {
    const lease = this.#fixed(name, expireAt, processId);
    const { signal, ...terms } = read.waitOptions(options, 'options');

    const id = nextId();
    const started = startWait([lease[1]], 'acquireLock', [lease, terms, enclosingGrants()], id, signal);
    const isGranted = started.finish(await started.outcome);
    port().abandon(id);
    return isGranted;
  }

  async extendLock(name: unknown, expireAt: unknown, processId: unknown): Promise<boolean> {
    return await call('extendLock', this.#fixed(name, expireAt, processId));
  }

  async releaseLock(name: unknown, processId: unknown): Promise<boolean> {
    return await call('releaseLock', [
      this.#id,
      read.text(name, 'name'),
      read.processId(processId, 'processId'),
    ]);
  }

  async getLockStatus(name: unknown): Promise<LockStatus> {
    return await call('getLockStatus', [this.#id, read.text(name, 'name')]);
  }

  async inspect(name: unknown): Promise<LockInfo> {
    return toLockInfo(await call('inspect', [this.#id, read.text(name, 'name')]));
  }

  async *list(options?: unknown): AsyncGenerator<LockInfo> {
    const { prefix = '' } = read.listOptions(options, 'options');
    const cursor = { id: nextId() };
    await call('list', [this.#id, prefix], cursor.id);
    unfinishedCursors.register(cursor, cursor.id);
    let failure: Failure | undefined;
    try {
      for (
        let page = await call('nextPage', cursor.id);
        page.length > 0;
        page = await call('nextPage', cursor.id)
      ) {
        for (const item of page) {
          if (item.Ok) yield toLockInfo(item.Ok);
          // Any other failure cuts the list short, which matters more than one bad document.
          else if (!failure || item.Err.code !== 'INCOMPATIBLE') failure = item.Err;
        }
      }
    } finally {
      discard(cursor.id);
    }
    if (failure) throw toError(failure);
  }

  async *watch(name: unknown, options?: unknown): AsyncGenerator<LockInfo> {
    const lock = read.text(name, 'name');
    const { signal } = read.watchOptions(options, 'options');
    const cursor = { id: nextId() };
    await call('watch', [this.#id, lock], cursor.id);
    unfinishedCursors.register(cursor, cursor.id);
    try {
      for (;;) {
        const started = new StartedCall('nextState', cursor.id, nextId(), signal);
        const state = started.finish(await started.outcome);
        if (!state) return;
        yield toLockInfo(state);
      }
    } finally {
      discard(cursor.id);
    }
  }

  async revoke(name: unknown, options: unknown): Promise<boolean> {
    const lock = read.text(name, 'name');
    const { token, now = false, note = null } = read.revokeOptions(options, 'options');
    return await call('revoke', [this.#id, lock, read.token(token, 'token'), now, note]);
  }

  async close(options?: unknown): Promise<void> {
    const how = readCloseOptions(options);
    // A later call may bring a timeout to one that hangs.
    if (!this.#closed || Object.keys(how).length > 0) {
      const forget = () => {
        // Not before, since the bodies that closing waits for may still take locks through the named exports.
        this.#onClose();
        if (how.timeout !== undefined) giveUpOnTurns(this.#id);
        discard(this.#id);
      };
      this.#closed = call('close', [this.#id, how]).then(forget, forget);
    }
    // Closing waits for the running bodies, so one of them cannot wait for it.
    if (!enclosingTurns().some(({ grant }) => grant.clientId === this.#id)) await this.#closed;
  }

  async #takeBare(
    how: 'acquire' | 'tryAcquire' | 'resume',
    name: unknown,
    options: unknown,
  ): Promise<Lease | null> {
    const lock = read.text(name, 'name');
    const { signal, ...terms } = (how === 'resume' ? read.resumeOptions : read.lockOptions)(
      options,
      'options',
    );

    const id = nextId();
    // A handle is a credential, and no name.
    const started = startWait(
      how === 'resume' ? [] : [lock],
      how,
      [this.#id, lock, terms, enclosingGrants()],
      id,
      signal,
    );
    const granted = started.finish(await started.outcome)?.[0];
    if (!granted) return null;
    const grant = new Grant(Client.callerOf(this), id, [granted], {
      isBare: true,
      isResumed: how === 'resume',
    });
    const ending = grant.ending();
    return ending ? await grant.refuse(ending) : Lease.bare(grant, granted);
  }

  #target(): Target {
    return { connect: async () => Client.callerOf(this), current: () => this };
  }

  #fixed(name: unknown, expireAt: unknown, processId: unknown): [Id, string, Duration, string | number] {
    return [
      this.#id,
      read.text(name, 'name'),
      read.timeUntil(expireAt, 'expireAt'),
      read.processId(processId, 'processId'),
    ];
  }
}

/** Throws if they are bad, before anything has been closed. */
export function readCloseOptions(options: unknown): CloseOptions {
  const how = read.closeOptions(options, 'options');
  check('close', how);
  return how;
}
