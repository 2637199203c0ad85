// Opens clients, and knows which of them is the default.

import * as read from './arguments.js';
import { addClient, call, discard, nextId } from './bridge.js';
import { Client } from './client.js';
import { LockError } from './error.js';
import type { ConnectOptions, Locks } from './types.js';

const LOCALHOST = 'mongodb://localhost:27017';

/** In the order of the calls to `connect`, so the default does not depend on which server answers first. */
const open = new Map<number, Locks | Promise<Locks>>();
let lastClosed: Locks | undefined;

/**
 * Connects, and checks that the server and the collection will do. The first open connection is the default,
 * which the package's other functions use.
 *
 * @param uri A MongoDB connection string, or `memory://` for a store in this process. By default it is the one
 * in `MONGO_LOCKED_URI`. Only a call with no arguments at all falls back to `mongodb://localhost:27017`.
 */
export function connect(uri?: string, options?: ConnectOptions): Promise<Locks>;
export async function connect(...args: unknown[]): Promise<Locks> {
  const [uri, options] = args;
  const settings = read.connectOptions(options, 'options');
  // `connect(process.env.MISSPELT)` must not lock on localhost, where it would exclude nobody.
  const fallback = args.length === 0 ? LOCALHOST : undefined;
  return await start(uri === undefined ? configuredUri(fallback) : read.text(uri, 'uri'), settings);
}

/** @internal The last client to close stays the default, so a straggler gets `CLOSED` and does not reconnect. */
export function existingDefault(): Locks | Promise<Locks> | undefined {
  return open.values().next().value ?? lastClosed;
}

/** @internal */
export function defaultClient(): Locks | Promise<Locks> {
  return existingDefault() ?? start(configuredUri(), {});
}

function start(uri: string, settings: ConnectOptions): Promise<Locks> {
  const id = nextId();
  addClient(id);
  const connecting = call('connect', [uri, settings], id).then(
    () => {
      const client: Locks = new Client(id, () => {
        open.delete(id);
        lastClosed = client;
      });
      open.set(id, client);
      return client;
    },
    (error) => {
      open.delete(id);
      discard(id);
      throw error;
    },
  );
  open.set(id, connecting);
  return connecting;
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
