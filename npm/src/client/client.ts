// The methods of a client, whether it comes from `connect` or from `createLocks`.

import { runtime } from '../bridge/addon.js';
import { call, callSync, discard, nextId, StartedCall } from '../bridge/calls.js';
import {
  type ErrorFields,
  type Granted,
  type Id,
  type Page,
  toError,
  withDates,
} from '../bridge/protocol.js';
import type { Locks } from '../common/locks.js';
import type {
  ConnectOptions,
  Duration,
  Election,
  JobInfo,
  LockInfo,
  LockStatus,
  Run,
  Schedule,
  Source,
  Spread,
} from '../common/types.js';
import * as read from './arguments.js';
import { enclosingBodies, enclosingSections, runBody } from './body.js';
import { Connection } from './connection.js';
import { Lease } from './lease.js';
import { runOnce } from './once.js';
import { startRunner } from './runner.js';
import { type Caller, Section } from './section.js';
import { awaitTurn, startTake, startWait } from './take.js';

/** Frees the cursor of a list or a watch whose reader walked away without ending it. */
const unfinishedCursors = new FinalizationRegistry(discard);

const dropped = new FinalizationRegistry((connection: Connection) => connection.release());

/**
 * Gives a client at once, so that a module can export one and a program can start while MongoDB is down. It connects
 * when it is first used, and a call that finds it unconnected tries again. It is never the default client.
 *
 * @param source As for `connect`. Without one it reads `MONGO_LOCKED_URI` when it connects.
 */
export function createLocks(source?: Source, options?: ConnectOptions): Locks {
  const connection = new Connection([source, options]);
  if (connection.mistake) throw connection.mistake;
  const client = new LockClient(connection);
  dropped.register(client, connection);
  return client;
}

/**
 * The methods take `unknown` because JavaScript may pass anything, and `Locks` has their types and documentation. They are
 * arrow functions so that a program can take them off the client.
 *
 * @internal
 */
export class LockClient implements Locks {
  readonly runtime = runtime();
  #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  ping = async (): Promise<void> => {
    await call('ping', this.#id);
  };

  withLock = <T>(name: unknown, ...rest: unknown[]) => this.#run('run', name, rest) as Promise<T>;

  acquire = (name: unknown, options?: unknown) => this.#takeBare('acquire', name, options) as Promise<Lease>;

  tryAcquire = (name: unknown, options?: unknown) => this.#takeBare('tryAcquire', name, options);

  once = <T>(name: unknown, options: unknown, body: unknown) =>
    runOnce(this.#caller, name, options, body) as Promise<T>;

  resume = <T>(handle: unknown, ...rest: unknown[]) => {
    const [options, body] = read.optionsAndBody(rest);
    const resumed =
      body === undefined ? this.#takeBare('resume', handle, options) : this.#run('runResumed', handle, rest);
    return resumed as Promise<T>;
  };

  schedule = (name: unknown, options: unknown, body: unknown): Schedule => {
    const runner = startRunner('schedule', name, options, body, this.#caller);
    return { stop: () => runner.stop() };
  };

  elect = (name: unknown, ...rest: unknown[]): Election => {
    const runner = startRunner('elect', name, ...read.optionsAndBody(rest), this.#caller);
    return {
      get isLeader() {
        return runner.lease?.isHeld ?? false;
      },
      stop: () => runner.stop(),
    };
  };

  spread = (name: unknown, options: unknown, body: unknown): Spread => {
    const runner = startRunner('spread', name, options, body, this.#caller);
    return {
      get owned() {
        return [...runner.partitions]
          .filter(([{ lease }]) => lease?.isHeld)
          .map(([, partition]) => partition);
      },
      stop: () => runner.stop(),
    };
  };

  throttle = async (name: unknown, options: unknown): Promise<void> => {
    const { signal, ...spec } = read.callOptions.throttle(options, 'options');
    const id = nextId();
    const started = new StartedCall(
      'throttle',
      [this.#id, read.text(name, 'name'), spec, enclosingSections()],
      id,
      signal,
    );
    started.finish(await started.outcome);
    while (!callSync('startInTime', id)) await awaitTurn(id, signal);
  };

  backOff = async (name: unknown, duration: unknown): Promise<void> => {
    await call('backOff', [this.#id, read.text(name, 'name'), read.period(duration, 'duration')]);
  };

  history = async (name: unknown, options?: unknown): Promise<Run[]> => {
    const lock = read.text(name, 'name');
    const { limit } = read.historyOptions(options, 'options');
    return withDates<Run[]>(await call('history', [this.#id, lock])).slice(0, limit);
  };

  forget = async (name: unknown, options?: unknown): Promise<boolean> => {
    const lock = read.text(name, 'name');
    const { token = null } = read.forgetOptions(options, 'options');
    return await call('forget', [this.#id, lock, token]);
  };

  jobs = (options?: unknown) =>
    this.#read<JobInfo>('jobs', () => [read.listOptions(options, 'options').prefix ?? '']);

  pause = async (name: unknown, options?: unknown): Promise<boolean> =>
    await call('pause', [this.#id, read.text(name, 'name'), read.pauseOptions(options, 'options')]);

  unpause = async (name: unknown): Promise<boolean> =>
    await call('unpause', [this.#id, read.text(name, 'name')]);

  trigger = async (name: unknown): Promise<boolean> =>
    await call('trigger', [this.#id, read.text(name, 'name')]);

  retire = async (name: unknown): Promise<boolean> =>
    await call('retire', [this.#id, read.text(name, 'name')]);

  acquireLock = async (
    name: unknown,
    expireAt: unknown,
    processId: unknown,
    options?: unknown,
  ): Promise<boolean> => {
    const lease = this.#fixed(name, expireAt, processId);
    const { signal, ...spec } = read.waitOptions(options, 'options');

    const id = nextId();
    const started = startWait([lease[1]], 'acquireLock', [lease, spec, enclosingSections()], id, signal);
    const isGranted = started.finish(await started.outcome);
    callSync('abandon', id);
    return isGranted;
  };

  extendLock = async (name: unknown, expireAt: unknown, processId: unknown): Promise<boolean> =>
    await call('extendLock', this.#fixed(name, expireAt, processId));

  releaseLock = async (name: unknown, processId: unknown): Promise<boolean> =>
    await call('releaseLock', [this.#id, read.text(name, 'name'), read.processId(processId, 'processId')]);

  getLockStatus = async (name: unknown): Promise<LockStatus> =>
    await call('getLockStatus', [this.#id, read.text(name, 'name')]);

  inspect = async (name: unknown): Promise<LockInfo> =>
    withDates<LockInfo>(await call('inspect', [this.#id, read.text(name, 'name')]));

  list = (options?: unknown) =>
    this.#read<LockInfo>('list', () => [read.listOptions(options, 'options').prefix ?? '']);

  watch = (name: unknown, options?: unknown) =>
    this.#read<LockInfo>('watch', () => [
      read.text(name, 'name'),
      read.watchOptions(options, 'options').signal,
    ]);

  revoke = async (name: unknown, options: unknown): Promise<boolean> => {
    const lock = read.text(name, 'name');
    const { token, now = false, note = null } = read.revokeOptions(options, 'options');
    return await call('revoke', [this.#id, lock, read.token(token, 'token'), now, note]);
  };

  drain = async (): Promise<void> => {
    const drained = this.#current.drain();
    // One of the bodies that it waits for cannot wait for it.
    if (!enclosingBodies().some(({ runner }) => runner)) await drained;
  };

  close = async (options?: unknown): Promise<void> => {
    const closed = this.#connection.close(read.closeOptions(options, 'options'));
    // Closing waits for the running bodies, so one of them cannot wait for it.
    if (!enclosingBodies().some(({ section }) => section.clientId === this.#id)) await closed;
  };

  get #current(): Connection {
    while (this.#connection.successor) this.#connection = this.#connection.successor;
    return this.#connection;
  }

  get #id(): Id {
    return this.#current.id;
  }

  readonly #caller = (): Caller => ({ client: this, id: this.#id });

  /** The arguments are read in another function, since every call that waits keeps all the variables of this one. */
  async #run(method: 'run' | 'runResumed', name: unknown, rest: unknown[]): Promise<unknown> {
    const { names, spec, signal, body } = readRun(method, name, rest);
    const id = nextId();
    const started = startTake(id, this.#id, method, names, spec, signal);
    const granted = started.finish(await started.outcome) as Granted[];
    while (spec.rate && !callSync('startInTime', id)) await awaitTurn(id, signal);
    const section = new Section(this.#caller(), id, granted, method);
    return await runBody(section, spec, (leases) => body(typeof name === 'string' ? leases[0] : leases));
  }

  async #takeBare(
    method: 'acquire' | 'tryAcquire' | 'resume',
    name: unknown,
    options: unknown,
  ): Promise<Lease | null> {
    const names = [read.text(name, method === 'resume' ? 'handle' : 'name')];
    const { signal, ...spec } = read.callOptions[method === 'resume' ? 'resume' : 'lock'](options, 'options');

    const id = nextId();
    const started = startTake(id, this.#id, method, names, spec, signal);
    const granted = started.finish(await started.outcome) as [Granted] | 'busy';
    if (granted === 'busy') return null;
    while (spec.rate && !callSync('startInTime', id)) await awaitTurn(id, signal);
    const section = new Section(this.#caller(), id, granted, method);
    const reason = section.stopReason();
    return reason ? await section.refuse(reason) : new Lease(section, 0, granted[0]);
  }

  /** The arguments are read at the first item, so that a bad one is a rejection too. */
  async *#read<Item>(
    kind: 'list' | 'watch' | 'jobs',
    readArguments: () => [name: string, signal?: AbortSignal],
  ): AsyncGenerator<Item> {
    const [name, signal] = readArguments();
    const cursor = { id: nextId() };
    callSync('open', [cursor.id, this.#id, kind, name, {}]);
    unfinishedCursors.register(cursor, cursor.id);
    let failure: ErrorFields | undefined;
    try {
      // A list goes on after a document that it cannot read.
      while (!failure || kind !== 'watch') {
        const started = new StartedCall('next', cursor.id, nextId(), signal);
        const page = started.finish(await started.outcome) as Page<Item>;
        if (page.length === 0) break;
        for (const item of page) {
          if (!item.Err) yield withDates<Item>(item.Ok);
          // Any other failure cuts the list short, which matters more than one bad document.
          else if (!failure || item.Err.code !== 'INCOMPATIBLE') failure = item.Err;
        }
      }
    } finally {
      discard(cursor.id);
    }
    if (failure) throw toError(failure);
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

function readRun(method: 'run' | 'runResumed', name: unknown, rest: unknown[]) {
  const [options, work] = read.optionsAndBody(rest);
  const isList = method === 'run' && typeof name !== 'string';
  const names = isList ? read.names(name, 'name') : [read.text(name, method === 'run' ? 'name' : 'handle')];
  const { signal, ...spec } = read.callOptions[method === 'run' ? 'lock' : 'resume'](options, 'options');
  return { names, spec, signal, body: read.body(work) };
}
