// Opens clients, and knows which of them is the default.

import { nextId } from './bridge.js';
import { Client, readCloseOptions } from './client.js';
import { Connection } from './connection.js';
import type { Connect } from './runner.js';
import { warn } from './telemetry.js';
import type { ConnectOptions, Locks, Source } from './types.js';

/**
 * In the order of the calls, so the default does not depend on which server answers first. Only the first keeps its
 * client alive. One whose client was collected stays in line, and connects again if it becomes the default.
 */
let connections: Connection[] = [];
/** The one that a named export made by itself, from the environment. */
let implicit: Connection | undefined;
/** The first `connect`, if its caller got an error. It stays the default: another place would exclude nobody. */
let failed: Connection | undefined;
/** The last client to close stays the default, so a straggler gets `CLOSED` and does not reconnect. */
let lastClosed: Locks | undefined;
/** Aborts at the next `close` of the default client, even if that has never connected. */
let closing = new AbortController();

/**
 * Connects over the application's own `MongoClient`, `Db` or Mongoose, and checks that the server and the collection will
 * do. The first connection is the default, which the package's other functions use. If it fails, they try it again.
 */
export function connect(source: Source | undefined, options?: ConnectOptions): Promise<Locks>;
/**
 * Connects, and checks that the server and the collection will do. The first connection is the default,
 * which the package's other functions use. If it fails, they try it again.
 *
 * @param uri A MongoDB connection string, or `memory://` for a store in this process. By default it is the one
 * in `MONGO_LOCKED_URI`. Only a call with no arguments at all falls back to `mongodb://localhost:27017`.
 */
export function connect(uri?: string, options?: ConnectOptions): Promise<Locks>;
export async function connect(...args: unknown[]): Promise<Locks> {
  const [asked, earlier] = [new Connection(args, forget), failed];
  // Whoever connects again after a failure gets the same client as the named exports, or puts another in its place.
  const connection = earlier?.asksTheSameAs(asked) ? earlier : asked;
  const replaced = connection === earlier || !earlier?.client ? earlier : undefined;
  if (replaced) failed = undefined;
  put(connection, replaced);
  try {
    const client = await connection.open();
    if (replaced?.namesAnotherPlaceThan(connection) && connections[0] === connection) {
      warn(
        `the first connect() failed, so the named exports use ${connection.place}, which is another place`,
      );
    }
    return client;
  } catch (error) {
    if (connection === connections.find((other) => other !== implicit)) {
      failed = replaced ?? connection;
      put(failed, connection);
    } else {
      forget(connection);
    }
    throw error;
  } finally {
    void warnIfImplicitDiffers(connection);
  }
}

/** @internal */
export function defaultClient(): Locks | Promise<Locks> {
  if (connections.length === 0 && lastClosed) return lastClosed;
  const connection = connections[0] ?? connectImplicitly();
  if (connection.client) return connection.client;
  // A call must not use a client that has stopped being the default while it connected.
  return connection.open().then((client) => {
    if (connections.includes(connection)) return client;
    void client.close();
    return defaultClient();
  });
}

/** @internal The default client, for a schedule or an election. */
export function defaultConnect(): Connect {
  return Object.assign(async () => Client.callerOf(await defaultClient()), { closed: closing.signal });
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

function connectImplicitly(): Connection {
  const connection = new Connection([undefined], forget);
  implicit = connection;
  put(connection);
  connection.open().catch(() => forget(connection));
  return connection;
}

/** Adds `connection` at the end, or in the place of `old`. */
function put(connection: Connection, old?: Connection): void {
  connections = old
    ? connections.map((other) => (other === old ? connection : other))
    : [...connections, connection];
  connections[0]?.keep();
}

function forget(connection: Connection): void {
  connections = connections.filter((other) => other !== connection);
  connections[0]?.keep();
  lastClosed = connection.client ?? lastClosed;
  if (failed === connection) failed = undefined;
  if (implicit === connection) implicit = undefined;
}

/** To move the named exports would let one of them in beside a body that holds its lock in the first place. */
async function warnIfImplicitDiffers(connection: Connection): Promise<void> {
  const first = implicit;
  if (!first || !(await first.open().catch(() => undefined))) return;
  if (connection.place ? connection.place === first.place : !connection.namesAnotherPlaceThan(first)) return;
  warn(
    `the named exports stay in ${first.place}, from MONGO_LOCKED_URI, because one was called before connect(). ` +
      `They do not exclude the locks in ${connection.place ?? 'the place that it names'}; call connect() first`,
  );
}
