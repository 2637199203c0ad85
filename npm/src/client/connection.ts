// One call of `connect`, which can be tried again, and the client that it gives.

import { runtime } from '../bridge/addon.js';
import { addClient, call, check, discard, nextId } from '../bridge/calls.js';
import type { Id } from '../bridge/protocol.js';
import { LockError } from '../common/error.js';
import type { Locks } from '../common/locks.js';
import type { CloseOptions, ConnectOptions } from '../common/types.js';
import { Link } from '../driver/link.js';
import { links } from '../driver/links.js';
import { sourceOf } from '../driver/source.js';
import * as read from './arguments.js';
import { Client } from './client.js';

const LOCALHOST = 'mongodb://localhost:27017';

/** The source is a URI, or the application's object. */
type Request = [source: string | object, settings: ConnectOptions];

/** Gives back the sockets of a client that the program has dropped. */
const droppedClients = new FinalizationRegistry(discard);

export class Connection {
  #request: () => Request;
  /** What the latest attempt asked for. The environment may name another URI by now. */
  #attempted: Request | undefined;
  /** Known once there has been a client. */
  #place: string | undefined;
  readonly #onClose: (connection: Connection) => void;
  readonly #settings: () => ConnectOptions;
  #opening: Promise<Locks> | undefined;
  #client: WeakRef<Locks> | undefined;
  /** Present once the client must stay even if the program drops it. */
  #kept: { client: Locks | undefined } | undefined;

  /** Takes the arguments of `connect`. If they are bad, every attempt to open fails with that. */
  constructor(args: unknown[], onClose: (connection: Connection) => void) {
    this.#onClose = onClose;
    try {
      const settings = read.connectOptions(args[1], 'options');
      const source = args[0] === undefined ? undefined : read.source(args[0], 'the URI or client');
      this.#settings = () => settings;
      // `connect(process.env.MISSPELT)` must not lock on localhost, where it would exclude nobody.
      this.#request = () => [source ?? configuredUri(args.length === 0 ? LOCALHOST : undefined), settings];
    } catch (error) {
      this.#request = () => {
        throw error;
      };
      this.#settings = () => this.#request()[1];
    }
  }

  /** There is none before an attempt has succeeded, and none again once the client has been collected. */
  get client(): Locks | undefined {
    return this.#client?.deref();
  }

  /** Whether it had a client that has been collected, and is not opening another. */
  get isDropped(): boolean {
    return this.#client !== undefined && !this.client && !this.#opening;
  }

  /** Keeps this client, or the next, from being collected. */
  keep(): void {
    this.#kept = { client: this.client };
  }

  /** Callers share an attempt that is under way, and the client that it gave. A new attempt waits for `permission`. */
  open(permission?: Promise<void>): Promise<Locks> {
    const { client } = this;
    if (client) return Promise.resolve(client);
    this.#opening ??= this.#attempt(permission).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  /** Closes the client, or the one that an attempt under way will give. */
  async close(how: CloseOptions | undefined): Promise<void> {
    if (this.client) return await this.client.close(how);
    const closed = this.#opening?.then(
      (client) => client.close(how),
      () => {},
    );
    // Connecting may outlast the timeout, and nothing is held meanwhile.
    if (how?.timeout === undefined) await closed;
  }

  /** Throws if they are bad. */
  checkArguments(): void {
    check('connect', this.#settings());
  }

  /** Where the locks are, as text that is equal for clients that exclude each other. No server is asked. */
  async locate(): Promise<string> {
    return this.#place ?? (await ask('locate', this.#attempted ?? this.#request(), nextId()));
  }

  /** Bad arguments are the same as no others. */
  asksTheSameAs(other: Connection): boolean {
    try {
      const [ours, theirs] = [this.#request(), other.#request()];
      return ours[0] === theirs[0] && JSON.stringify(ours[1]) === JSON.stringify(theirs[1]);
    } catch {
      return false;
    }
  }

  async #attempt(permission: Promise<void> | undefined): Promise<Locks> {
    if (permission) await permission;
    const [request, id] = [this.#request(), nextId()];
    this.#attempted = request;
    addClient(id);
    try {
      this.#place = await ask('connect', request, id);
    } catch (error) {
      discard(id);
      throw error;
    }
    const client = new Client(id, () => this.#onClose(this));
    this.#client = new WeakRef(client);
    droppedClients.register(client, id);
    // A later client must lock in the same place, whatever the environment says by then.
    this.#request = () => request;
    // A store in memory has no sockets to give back, and its locks would go with its client.
    if (this.#kept || isInMemory(request[0])) this.keep();
    return client;
  }
}

function ask(name: 'connect' | 'locate', [source, settings]: Request, id: Id): Promise<string> {
  const uri = typeof source === 'string' ? source : null;
  if (uri === null || (runtime() === 'wasm' && !isInMemory(uri))) links.set(id, new Link(sourceOf(source)));
  return call(name, [uri, settings, links.has(id)], id);
}

function isInMemory(source: string | object): boolean {
  return typeof source === 'string' && source.trim().startsWith('memory://');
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
