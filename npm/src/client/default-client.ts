// `connect`, and which of its clients is the default. docs/reference/node-clients.md has the rules.

import { claimDefaultClient } from '../common/copies.js';
import { LockError } from '../common/error.js';
import type { Locks } from '../common/locks.js';
import type { ConnectOptions, Source } from '../common/types.js';
import { closeOptions, invalid } from './arguments.js';
import { LockClient } from './client.js';
import { Connection } from './connection.js';

/** The first is the default. They are in the order of the calls, so that does not depend on which server answers first. */
let connections: Connection[] = [];
/** The one that a named export made by itself, from the environment. */
let implicit: Connection | undefined;
/** The first `connect`, if its caller got an error. It stays the default: another place would exclude nobody. */
let failed: Connection | undefined;
/** The last client to close stays the default, so a straggler gets `CLOSED` and does not reconnect. */
let lastClosed: Connection | undefined;
/** The client through which the named exports use a connection, once they have. */
const clients = new WeakMap<Connection, LockClient>();
/** Those on which a named export has started a schedule or an election. */
const withRunners = new WeakSet<Connection>();
/** Those that named another place after the first had failed, each with what the named exports say of that. */
const rivals = new WeakMap<Connection, LockError>();
/** Settles when every `connect` so far has had its place compared with the default's. They take turns. */
let compared: Promise<unknown> = Promise.resolve();

/** The connection of a client that the program has dropped stays in line, since it may yet become the default. */
const dropped = new FinalizationRegistry((connection: Connection) => {
  if (connection !== connections[0] && !connection.isInMemory) connection.release();
});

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
  const asked = new Connection(args);
  // Whoever repeats a connect that failed gets the same client as the named exports.
  const connection = failed?.asksTheSameAs(asked) ? failed : add(asked);
  if (connection === failed) setFailed(undefined);
  try {
    if (implicit || failed) {
      const comparison = compared.then(() => compareWithDefault(connection));
      compared = comparison.catch(() => {});
      await comparison;
    }
    await connection.connect();
  } catch (error) {
    if (connection === connections.find((other) => other !== implicit)) setFailed(connection);
    else retire(connection);
    throw error;
  }
  const client = new LockClient(connection);
  dropped.register(client, connection);
  return client;
}

/** @internal A call must wait for a default that a later `connect` could still replace. */
export function defaultClient(): Locks | Promise<Locks> {
  const connection = connections[0] ?? lastClosed;
  if (!connection) return connectDefault();
  const isSettled = connection.isConnected || (connection !== implicit && connection !== failed);
  return isSettled ? clientOf(connection) : compared.then(connectDefault);
}

/** @internal A schedule or an election starts at once, and moves if its connection is replaced. */
export function defaultClientForRunner(): Locks {
  const connection = defaultConnection();
  withRunners.add(connection);
  return clientOf(connection);
}

/** @internal Drains the default client, if there is one. */
export async function drainDefault(): Promise<void> {
  if (connections[0]) await clientOf(connections[0]).drain();
}

/** @internal Closes the default client, if there is one. */
export async function closeDefault(options: unknown): Promise<void> {
  const how = closeOptions(options, 'options');
  if (failed && failed === connections[0] && failed.place === null) {
    lastClosed = failed;
    retire(failed);
  }
  const connection = connections[0] ?? lastClosed;
  if (connection) await clientOf(connection).close(how);
}

function defaultConnection(): Connection {
  const connection = connections[0] ?? lastClosed;
  if (connection) return connection;
  implicit = add(new Connection([undefined]));
  return implicit;
}

function clientOf(connection: Connection): LockClient {
  const client = clients.get(connection) ?? new LockClient(connection);
  clients.set(connection, client);
  return client;
}

async function connectDefault(): Promise<Locks> {
  const connection = defaultConnection();
  // A call that is refused for a rival does not count as a use of the place.
  if (connection.refusal) throw connection.refusal;
  const client = clientOf(connection);
  try {
    await connection.connect();
  } catch (error) {
    // A failure to connect from the environment binds nobody, unless a runner is going to try again.
    if (connection === implicit && !withRunners.has(connection)) retire(connection);
    throw error;
  }
  return connection.successor ? await defaultClient() : client;
}

/**
 * Whoever makes the first `connect` that succeeds expects the named exports to lock there. But to move them would let
 * one in beside a holder in the place that they had, so one of the two has to fail.
 */
async function compareWithDefault(connection: Connection): Promise<void> {
  const current = defaultAwaiting(connection);
  if (!current) return;
  const present = await current.locate().catch(placeOfUnlocated);
  if (current === implicit && present === undefined) {
    retire(current, connections[1]);
    return await compareWithDefault(connection);
  }
  const wanted = await connection.locate();
  if (current !== defaultAwaiting(connection)) return await compareWithDefault(connection);

  if (present === undefined || present === wanted) {
    if (failed?.place === null) retire(failed, connection);
  } else if (clients.has(current)) {
    retire(connection);
    const origin = current === implicit ? 'MONGO_LOCKED_URI' : 'an earlier connect() that failed';
    throw invalid(
      `connect() names ${wanted}, but the named exports already use ${present}, from ${origin}. Locks in the two ` +
        'places would not exclude each other. Connect before calling a named export, or close() first. For a second ' +
        'place, use createLocks()',
    );
  } else {
    // A program that only uses clients must not lose all of them to an outage of its first.
    const dispute =
      `the first connect(), to ${present}, has failed, and a later one names ${wanted}. The named exports cannot ` +
      'tell which is meant, and locks in the two would not exclude each other. Repeat the first connect(), or ' +
      'close() before connecting elsewhere';
    rivals.set(connection, new LockError('NOT_CONFIGURED', dispute));
    setFailed(failed);
  }
}

/** The default, if `connection` would be the first `connect` to give it a client. */
function defaultAwaiting(connection: Connection): Connection | undefined {
  const [current] = connections;
  if (!connections.includes(connection)) return undefined;
  if (current !== implicit) return current === failed && current?.place === null ? current : undefined;
  const first = connections.find((other) => other !== implicit && other !== failed);
  return first === connection ? current : undefined;
}

/** Bad arguments name no place. A name in DNS without an answer, or a Mongoose that is not connected, may mean any. */
function placeOfUnlocated(error: unknown): string | undefined {
  const { code, message } = Object(error);
  return code === 'UNAVAILABLE' ? `an unknown place (${message})` : undefined;
}

/** The failed connection refuses to connect for as long as it has a rival. */
function setFailed(connection: Connection | undefined): void {
  if (failed) failed.refusal = undefined;
  failed = connection;
  if (failed) failed.refusal = connections.map((other) => rivals.get(other)).find(Boolean);
}

function add(connection: Connection): Connection {
  claimDefaultClient();
  connections = [...connections, connection];
  connection.onClosed = () => {
    if (connections.includes(connection)) lastClosed = connection;
    remove(connection);
  };
  return connection;
}

/** Closes one that has never connected. A `successor` takes its place in line. */
function retire(connection: Connection, successor?: Connection): void {
  if (successor && connections.includes(connection)) {
    connection.successor = successor;
    connections = connections.flatMap((other) =>
      other === successor ? [] : other === connection ? successor : other,
    );
  }
  remove(connection);
  connection.close({}).catch(() => {});
}

function remove(connection: Connection): void {
  connections = connections.filter((other) => other !== connection);
  if (implicit === connection) implicit = undefined;
  setFailed(failed === connection ? undefined : failed);
}
