// A client that is there at once, and connects when it is used.

import { runtime } from '../bridge/addon.js';
import { nextId } from '../bridge/calls.js';
import type { Locks } from '../common/locks.js';
import type { ConnectOptions, Source } from '../common/types.js';
import { Client, readCloseOptions } from './client.js';
import { Connection } from './connection.js';
import { connected, forwarding } from './forward.js';
import { startElection, startSchedule, type Target } from './runner.js';

/**
 * Gives a client at once, so that a module can export one and a program can start while MongoDB is down. It connects
 * when it is first used, and a call that finds it unconnected tries again. It is never the default client.
 *
 * @param source As for `connect`. Without one it reads `MONGO_LOCKED_URI` when it connects.
 */
export function createLocks(source?: Source, options?: ConnectOptions): Locks {
  const connection = new Connection([source, options], () => {});
  connection.checkArguments();
  connection.keep();
  const closing = new AbortController();
  // The addon has no client under a new id, and answers as for one that has closed.
  const current = () =>
    connection.client ?? (closing.signal.aborted ? new Client(nextId(), () => {}) : connection.open());
  const target: Target = {
    connect: async () => Client.callerOf(await current()),
    current: () => connection.client ?? connection,
    closed: closing.signal,
  };

  return {
    runtime: runtime(),
    ping: forwarding('ping', current),
    withLock: forwarding('withLock', current),
    acquire: forwarding('acquire', current),
    tryAcquire: forwarding('tryAcquire', current),
    once: forwarding('once', current),
    resume: forwarding('resume', current),
    history: forwarding('history', current),
    forget: forwarding('forget', current),
    acquireLock: forwarding('acquireLock', current),
    releaseLock: forwarding('releaseLock', current),
    extendLock: forwarding('extendLock', current),
    getLockStatus: forwarding('getLockStatus', current),
    inspect: forwarding('inspect', current),
    revoke: forwarding('revoke', current),
    schedule: (...args) => startSchedule(args, target),
    elect: (...args: unknown[]) => startElection(args, target),
    async *list(options) {
      yield* (await current()).list(options);
    },
    async *watch(name, options) {
      yield* (await connected([name, options], current())).watch(name, options);
    },
    async close(options?: unknown) {
      const how = readCloseOptions(options);
      closing.abort();
      await connection.close(how);
    },
  };
}
