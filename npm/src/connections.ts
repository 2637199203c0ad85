// Opens clients, and knows which of them is the default.

import * as read from './arguments.js';
import { addClient, call, discard, nextId } from './bridge.js';
import { Client } from './client.js';
import { LockError } from './error.js';
import { warn } from './telemetry.js';
import type { ConnectOptions, Locks } from './types.js';

const LOCALHOST = 'mongodb://localhost:27017';

/** The key of the client that a named export connects by itself. The calls to `connect` count from 1. */
const IMPLICIT = 0;

/** A `connect` that has failed. It stays the default, since any other place would exclude nobody. */
class Failed {
  constructor(readonly target: Target) {}
}

/** Gives what to connect to, or throws what is wrong with it. */
type Target = () => [uri: string, settings: ConnectOptions];

/** In the order of the calls, so the default does not depend on which server answers first. */
const connections = new Map<number, Locks | Promise<Locks> | Failed>();
const places = new WeakMap<Locks, string>();
let calls = 0;
let lastClosed: Locks | undefined;

/**
 * Connects, and checks that the server and the collection will do. The first connection is the default,
 * which the package's other functions use. If it fails, they try it again.
 *
 * @param uri A MongoDB connection string, or `memory://` for a store in this process. By default it is the one
 * in `MONGO_LOCKED_URI`. Only a call with no arguments at all falls back to `mongodb://localhost:27017`.
 */
export function connect(uri?: string, options?: ConnectOptions): Promise<Locks>;
export async function connect(...args: unknown[]): Promise<Locks> {
  const [key, target] = [++calls, targetOf(args)];
  const [failedKey, failed] = [...connections].find(([, connection]) => connection instanceof Failed) ?? [];
  const client = await start(key, target);
  // Whoever connects again after a failure means the new client to take its place.
  if (failedKey && failed instanceof Failed && connections.get(failedKey) instanceof Failed) {
    connections.delete(failedKey);
    if ([...connections.keys()][0] === key && namesAnotherPlace(failed.target, target)) {
      warn(
        `the first connect() failed, so the named exports use ${places.get(client)}, which is another place`,
      );
    }
  }
  void warnIfImplicitDiffers(client);
  return client;
}

/** @internal The last client to close stays the default, so a straggler gets `CLOSED` and does not reconnect. */
export function defaultClient(): Locks | Promise<Locks> {
  const [first] = connections;
  if (!first) return lastClosed ?? start(IMPLICIT, () => [configuredUri(), {}]);
  const [key, connection] = first;
  return connection instanceof Failed ? start(key, connection.target) : connection;
}

/** @internal The first client that is open or opening, or else the last to close. */
export function clientToClose(): Locks | Promise<Locks> | undefined {
  for (const connection of connections.values()) if (!(connection instanceof Failed)) return connection;
  return lastClosed;
}

function targetOf(args: unknown[]): Target {
  try {
    const settings = read.connectOptions(args[1], 'options');
    const uri = args[0] === undefined ? undefined : read.text(args[0], 'uri');
    // `connect(process.env.MISSPELT)` must not lock on localhost, where it would exclude nobody.
    return () => [uri ?? configuredUri(args.length === 0 ? LOCALHOST : undefined), settings];
  } catch (error) {
    return () => {
      throw error;
    };
  }
}

function start(key: number, target: Target): Promise<Locks> {
  const connecting = open(target, (client) => {
    connections.delete(key);
    lastClosed = client;
  }).then(
    (client) => {
      connections.set(key, client);
      return client;
    },
    (error) => {
      const isFirstCall = key === [...connections.keys()].find((other) => other !== IMPLICIT);
      if (isFirstCall) connections.set(key, new Failed(target));
      else connections.delete(key);
      throw error;
    },
  );
  connections.set(key, connecting);
  return connecting;
}

async function open(target: Target, onClose: (client: Locks) => void): Promise<Locks> {
  const [request, id] = [target(), nextId()];
  addClient(id);
  try {
    const place = await call('connect', request, id);
    const client: Locks = new Client(id, () => onClose(client));
    places.set(client, place);
    return client;
  } catch (error) {
    discard(id);
    throw error;
  }
}

function namesAnotherPlace(...targets: Target[]): boolean {
  try {
    const named = targets
      .map((target) => target())
      .map(([uri, o]) => JSON.stringify([uri, o.database, o.collection]));
    return named[0] !== named[1];
  } catch {
    // A call that was refused for its arguments named no place at all.
    return false;
  }
}

/** To move the named exports would let one of them in beside a body that holds its lock in the first place. */
async function warnIfImplicitDiffers(client: Locks): Promise<void> {
  const implicit = await Promise.resolve(connections.get(IMPLICIT)).catch(() => undefined);
  if (!implicit || implicit instanceof Failed || places.get(implicit) === places.get(client)) return;
  warn(
    `the named exports stay in ${places.get(implicit)}, from MONGO_LOCKED_URI, because one was called before ` +
      `connect(). They do not exclude this client's locks in ${places.get(client)}; call connect() first`,
  );
}

// Read here and not in the core, since a Worker and a Jest test each have a `process.env` of their own.
function configuredUri(fallback?: string): string {
  const uri = process.env.MONGO_LOCKED_URI?.trim() || fallback;
  if (uri) return uri;
  throw new LockError(
    'NOT_CONFIGURED',
    'there is no MongoDB URI: pass one to connect(), or set MONGO_LOCKED_URI',
  );
}
