import * as read from './arguments.js';
import { call, discard, nextId, StartedCall } from './bridge.js';
import { LockError } from './error.js';
import { Grant } from './grant.js';
import { Lease } from './lease.js';
import { type Failure, type Granted, type Id, toError, toLockInfo } from './protocol.js';
import { enclosingTurns, takeTurn } from './turn.js';
import type { Duration, LockInfo, LockOptions, LockStatus, Locks, OnceResult } from './types.js';

/** Frees the cursor of a list whose reader walked away without ending it. */
const unfinishedLists = new FinalizationRegistry(discard);

/** Takes `unknown` because JavaScript may pass anything. `Locks` has the types and the documentation. */
export class Client implements Locks {
  readonly #id: Id;
  readonly #onClose: () => void;
  #closed: Promise<void> | undefined;

  constructor(id: Id, onClose: () => void) {
    this.#id = id;
    this.#onClose = onClose;
  }

  async withLock<T>(name: unknown, ...rest: unknown[]): Promise<T> {
    const [options, work] =
      typeof rest[0] === 'function' && rest[1] === undefined ? [undefined, rest[0]] : rest;
    const isSingle = typeof name === 'string';
    const names = isSingle ? [read.text(name, 'name')] : read.names(name, 'name');
    const { signal, ...terms } = read.lockOptions(options, 'options');
    const body = read.body(work);

    const id = nextId();
    const started = new StartedCall('begin', [this.#id, names, terms, enclosingGrants()], id, signal);
    const granted = started.finish(await started.outcome);
    return (await this.#run(id, granted, terms, (leases) => body(isSingle ? leases[0] : leases))) as T;
  }

  async once<T>(name: unknown, options: unknown, work: unknown): Promise<OnceResult<T>> {
    const lock = read.text(name, 'name');
    const { signal, ...terms } = read.onceOptions(options, 'options');
    const body = read.body(work);

    const id = nextId();
    let granted: Granted[] | null;
    try {
      const started = new StartedCall('beginOnce', [this.#id, lock, terms, enclosingGrants()], id, signal);
      granted = started.finish(await started.outcome);
    } catch (error) {
      const isBusy = error instanceof LockError && error.code === 'BUSY' && error !== signal?.reason;
      if (isBusy) return { ran: false, reason: 'busy' };
      throw error;
    }
    if (!granted) return { ran: false, reason: 'done' };
    return { ran: true, value: (await this.#run(id, granted, terms, ([lease]) => body(lease))) as T };
  }

  acquire(name: unknown, options?: unknown): Promise<Lease> {
    return this.#takeBare('acquire', name, options) as Promise<Lease>;
  }

  tryAcquire(name: unknown, options?: unknown): Promise<Lease | null> {
    return this.#takeBare('tryAcquire', name, options);
  }

  async acquireLock(name: unknown, expireAt: unknown, processId: unknown): Promise<boolean> {
    return await call('acquireLock', this.#fixed(name, expireAt, processId));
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
    unfinishedLists.register(cursor, cursor.id);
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

  async revoke(name: unknown, options: unknown): Promise<boolean> {
    const lock = read.text(name, 'name');
    const { token, now = false, note = null } = read.revokeOptions(options, 'options');
    return await call('revoke', [this.#id, lock, read.token(token, 'token'), now, note]);
  }

  async close(): Promise<void> {
    if (!this.#closed) {
      this.#onClose();
      const forget = () => discard(this.#id);
      this.#closed = call('close', this.#id).then(forget, forget);
    }
    // Closing waits for the running bodies, so one of them cannot wait for it.
    if (!enclosingTurns().some(({ client }) => client === this.#id)) await this.#closed;
  }

  async #takeBare(how: 'acquire' | 'tryAcquire', name: unknown, options: unknown): Promise<Lease | null> {
    const lock = read.text(name, 'name');
    const { signal, ...terms } = read.lockOptions(options, 'options');

    const id = nextId();
    const started = new StartedCall(how, [this.#id, lock, terms, enclosingGrants()], id, signal);
    const granted = started.finish(await started.outcome)?.[0];
    if (!granted) return null;
    const grant = new Grant(this, id, 1, { isBare: true });
    const ending = grant.ending();
    return ending ? await grant.refuse(ending) : Lease.bare(grant, granted);
  }

  #run(
    id: Id,
    granted: Granted[],
    { reentrant }: LockOptions,
    body: (leases: Lease[]) => unknown,
  ): Promise<unknown> {
    const grant = new Grant(this, id, granted.length);
    const leases = granted.map((lease, index) => new Lease(grant, index, lease));
    const enclosing = reentrant === 'wait' ? [] : enclosingTurns();
    return takeTurn({ client: this.#id, grant }, enclosing, () => body(leases));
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

function enclosingGrants(): Id[] {
  return enclosingTurns().map(({ grant }) => grant.id);
}
