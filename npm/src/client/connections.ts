// Opens clients, and knows which of them is the default.

import { nextId } from '../bridge/calls.js';
import { claimDefaultClient } from '../common/copies.js';
import { LockError } from '../common/error.js';
import type { Locks } from '../common/locks.js';
import type { ConnectOptions, Source } from '../common/types.js';
import { Client, readCloseOptions } from './client.js';
import { Connection } from './connection.js';
import type { Target } from './runner.js';

/**
 * In the order of the calls, so the default does not depend on which server answers first. Only the first keeps its
 * client alive. One whose client was collected stays in line, and connects again if it becomes the default.
 */
let connections: Connection[] = [];
/** The one that a named export made by itself, from the environment. */
let implicit: Connection | undefined;
/** The first `connect`, if its caller got an error. It stays the default: another place would exclude nobody. */
let failed: Connection | undefined;
/** Those that a named export has tried to open. */
const used = new WeakSet<Connection>();
/** Those that named another place after the first had failed, each with what the named exports say of that. */
const rivals = new WeakMap<Connection, string>();
/** Settles when every `connect` so far has had its place compared with the default's. They take turns. */
let compared: Promise<unknown> = Promise.resolve();
/** The last client to close stays the default, so a straggler gets `CLOSED` and does not reconnect. */
let lastClosed: Locks | undefined;
/** Aborts at the next `close` of the default client, even if that has never connected. */
let closing = new AbortController();

/**
 * Connects, and checks that the server and the collection will do. The first connection is the default, which the
 * package's other functions use. If it fails, they try it again. It is refused if they already use another place.
 *
 * @param source By default the URI in `MONGO_LOCKED_URI`. Only a call with no arguments at all falls back to
 * `mongodb://localhost:27017`.
 */
export async function connect(
  ...args: [source?: Source | undefined, options?: ConnectOptions | undefined]
): Promise<Locks> {
  claimDefaultClient();
  const asked = new Connection(args, forget);
  // Whoever repeats a connect that failed gets the same client as the named exports.
  const connection = failed?.asksTheSameAs(asked) ? failed : asked;
  if (connection === failed) failed = undefined;
  else add(connection);
  const permission = implicit || failed ? compared.then(() => compareWithDefault(connection)) : undefined;
  if (permission) compared = permission.catch(() => {});
  try {
    return await connection.open(permission);
  } catch (error) {
    if (connection === connections.find((other) => other !== implicit)) failed = connection;
    else forget(connection);
    throw error;
  }
}

/** @internal */
export function defaultClient(): Locks | Promise<Locks> {
  const [connection] = connections;
  if (!connection) return lastClosed ?? connectImplicitly();
  if (connection.client) return connection.client;
  // A later `connect` may be about to take the place of one that has failed.
  return connection === failed ? compared.then(() => openDefault(connection)) : openDefault(connection);
}

/** @internal The default client, for a schedule or an election. */
export function defaultTarget(): Target {
  const { signal } = closing;
  return {
    connect: async () => Client.callerOf(await defaultClient()),
    current: () => connections[0]?.client ?? signal,
    closed: signal,
  };
}

/** @internal Closes the default client, if there is one. */
export async function closeDefault(options: unknown): Promise<void> {
  const how = readCloseOptions(options);
  closing.abort();
  closing = new AbortController();
  const [current] = connections;
  if (current && (current === failed ? !current.client : current.isDropped)) {
    forget(current);
    // The addon has no client under a new id, and answers as for one that has closed.
    lastClosed = new Client(nextId(), () => {});
  }
  const [first] = connections;
  await (first ?? lastClosed)?.close(how);
}

/** Not an async function, which would let the next call overtake the one that connects. */
function connectImplicitly(): Promise<Locks> {
  try {
    claimDefaultClient();
  } catch (error) {
    return Promise.reject(error);
  }
  const connection = new Connection([undefined], forget);
  implicit = connection;
  add(connection);
  connection.open().catch(() => forget(connection));
  return openDefault(connection);
}

async function openDefault(connection: Connection): Promise<Locks> {
  if (connection !== connections[0]) return await defaultClient();
  const dispute = connection === failed && connections.map((other) => rivals.get(other)).find(Boolean);
  if (dispute) throw new LockError('NOT_CONFIGURED', dispute);
  used.add(connection);
  const client = await connection.open();
  if (connections.includes(connection)) return client;
  // A call must not use a client that has stopped being the default while it connected.
  void client.close();
  return await defaultClient();
}

/**
 * Whoever makes the first `connect` that succeeds expects the named exports to lock there. But to move them would let
 * one in beside a holder in the place that they had, so one of the two has to fail.
 */
async function compareWithDefault(connection: Connection): Promise<void> {
  const current = defaultAwaiting(connection);
  if (!current) return;
  const wanted = await connection.locate();
  const present = await current.locate().catch(placeOfUnlocated);
  if (current !== defaultAwaiting(connection)) return await compareWithDefault(connection);

  if (present === undefined || present === wanted) replaceFailed(connection);
  else if (used.has(current)) {
    forget(connection);
    const origin = current === implicit ? 'MONGO_LOCKED_URI' : 'an earlier connect() that failed';
    throw new LockError(
      'INVALID_ARGUMENT',
      `connect() names ${wanted}, but the named exports already use ${present}, from ${origin}. Locks in the two ` +
        'places would not exclude each other. Connect before calling a named export, or close() first. For a second ' +
        'place, use createLocks()',
    );
  } else {
    // A program that only uses clients must not lose all of them to an outage of its first.
    rivals.set(
      connection,
      `the first connect(), to ${present}, has failed, and a later one names ${wanted}. The named exports cannot ` +
        'tell which is meant, and locks in the two would not exclude each other. Repeat the first connect(), or ' +
        'close() before connecting elsewhere',
    );
  }
}

/** The default, if `connection` would be the first `connect` to give it a client. */
function defaultAwaiting(connection: Connection): Connection | undefined {
  const [current] = connections;
  if (!connections.includes(connection)) return undefined;
  if (current !== implicit) return current === failed && !current?.client ? current : undefined;
  const first = connections.find((other) => other !== implicit && other !== failed);
  return first === connection ? current : undefined;
}

/** Bad arguments name no place. A name in DNS without an answer, or a Mongoose that is not connected, may mean any. */
function placeOfUnlocated(error: unknown): string | undefined {
  const { code, message } = Object(error);
  return code === 'UNAVAILABLE' ? `an unknown place (${message})` : undefined;
}

function add(connection: Connection): void {
  connections = [...connections, connection];
  connections[0]?.keep();
}

function replaceFailed(connection: Connection): void {
  if (!failed || failed.client) return;
  connections = connections
    .filter((other) => other !== connection)
    .map((other) => (other === failed ? connection : other));
  connections[0]?.keep();
  failed = undefined;
}

function forget(connection: Connection): void {
  connections = connections.filter((other) => other !== connection);
  connections[0]?.keep();
  lastClosed = connection.client ?? lastClosed;
  if (failed === connection) failed = undefined;
  if (implicit === connection) implicit = undefined;
}
