// One call of `connect`, which can be tried again, and the client that it gives.

import * as read from './arguments.js';
import { addClient, call, discard, nextId } from './bridge.js';
import { Client } from './client.js';
import { LockError } from './error.js';
import type { ConnectOptions, Locks } from './types.js';

const LOCALHOST = 'mongodb://localhost:27017';

type Request = [uri: string, settings: ConnectOptions];

export class Connection {
  client: Locks | undefined;
  /** Where the locks are, as text for people. Known once there is a client. */
  place: string | undefined;
  readonly #request: () => Request;
  readonly #onClose: (connection: Connection) => void;
  #opening: Promise<Locks> | undefined;

  /** Takes the arguments of `connect`. If they are bad, every attempt to open fails with that. */
  constructor(args: unknown[], onClose: (connection: Connection) => void) {
    this.#onClose = onClose;
    try {
      const settings = read.connectOptions(args[1], 'options');
      const uri = args[0] === undefined ? undefined : read.text(args[0], 'uri');
      // `connect(process.env.MISSPELT)` must not lock on localhost, where it would exclude nobody.
      this.#request = () => [uri ?? configuredUri(args.length === 0 ? LOCALHOST : undefined), settings];
    } catch (error) {
      this.#request = () => {
        throw error;
      };
    }
  }

  /** Callers share an attempt that is under way or has succeeded. */
  open(): Promise<Locks> {
    this.#opening ??= this.#attempt().catch((error) => {
      this.#opening = undefined;
      throw error;
    });
    return this.#opening;
  }

  asksTheSameAs(other: Connection): boolean {
    return this.#compare(other, (request) => request) === true;
  }

  namesAnotherPlaceThan(other: Connection): boolean {
    return this.#compare(other, ([uri, { database, collection }]) => [uri, database, collection]) === false;
  }

  /** Whether that part of the two requests is the same. There is no answer if one is bad. */
  #compare(other: Connection, part: (request: Request) => unknown): boolean | undefined {
    try {
      return JSON.stringify(part(this.#request())) === JSON.stringify(part(other.#request()));
    } catch {
      return undefined;
    }
  }

  async #attempt(): Promise<Locks> {
    const [request, id] = [this.#request(), nextId()];
    addClient(id);
    try {
      this.place = await call('connect', request, id);
    } catch (error) {
      discard(id);
      throw error;
    }
    this.client = new Client(id, () => this.#onClose(this));
    return this.client;
  }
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
