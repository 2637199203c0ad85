// The arguments of one `connect` or `createLocks`, and the client that the addon has for them.

import { runtime } from '../bridge/addon.js';
import { call, callSync, createClient, discard, nextId } from '../bridge/calls.js';
import type { Id, Settings } from '../bridge/protocol.js';
import { LockError } from '../common/error.js';
import type { CloseOptions, ConnectOptions } from '../common/types.js';
import { Link } from '../driver/link.js';
import { links } from '../driver/links.js';
import { refusing, sourceOf } from '../driver/source.js';
import * as read from './arguments.js';
import { giveUpOnBodies } from './body.js';

const LOCALHOST = 'mongodb://localhost:27017';

/** A URI, the application's object, or the error with which every attempt to connect fails. */
type Origin = string | object | LockError;

export class Connection {
  /** What is wrong with the arguments. */
  readonly mistake: LockError | undefined;
  /** While this is set, no attempt to connect is made. */
  refusal: LockError | undefined;
  /** The connection that has taken this one's place, and with it this one's schedules and elections. */
  successor: Connection | undefined;
  onClosed = (): void => {};
  readonly #options: ConnectOptions = {};
  /** Without one, each attempt reads the environment. */
  #source: Origin | undefined;
  readonly #fallback: Origin;
  #client: { id: Id; origin: Origin } | undefined;
  #isConnected = false;
  #connecting: Promise<void> | undefined;
  #closed: Promise<void> | undefined;

  /** Takes the arguments of `connect`. */
  constructor(args: unknown[]) {
    // `connect(process.env.MISSPELT)` must not lock on localhost, where it would exclude nobody.
    const missing = 'there is no MongoDB URI: pass one to connect(), or set MONGO_LOCKED_URI';
    this.#fallback = args.length === 0 ? LOCALHOST : new LockError('NOT_CONFIGURED', missing);
    try {
      const options = read.connectOptions(args[1], 'options');
      if (args[0] !== undefined) this.#source = read.source(args[0], 'the URI or client');
      callSync('validate', [typeof this.#source === 'string' ? this.#source : null, options]);
      this.#options = options;
    } catch (error) {
      this.#source = this.mistake = error as LockError;
    }
  }

  /** The number of the addon's client, which connects when it gets a call. */
  get id(): Id {
    const id = this.#prepare();
    // The environment must not be read again while this call's attempt is under way, so we have to know when that ends.
    if (this.#source === undefined && !this.#closed) this.connect().catch(() => {});
    return id;
  }

  /** Whether `connect` has succeeded. */
  get isConnected(): boolean {
    return this.#isConnected;
  }

  /** Where the locks are, if any call has connected. The text is equal for clients that exclude each other. */
  get place(): string | null {
    return this.#client ? callSync('place', this.#client.id) : null;
  }

  /** Callers share an attempt that is under way. One that `close` cuts short has not failed. */
  async connect(): Promise<void> {
    this.#connecting ??= this.#attempt().finally(() => {
      this.#connecting = undefined;
    });
    await this.#connecting;
  }

  /** The place that it has or would have. No server is asked. */
  async locate(): Promise<string> {
    const [id, origin] = [
      nextId(),
      this.#connecting ? (this.#client?.origin ?? this.#origin()) : this.#origin(),
    ];
    if (origin instanceof LockError) throw origin;
    return this.place ?? (await call('locate', this.#settings(origin, id), id));
  }

  /** Bad arguments are the same as no others. */
  asksTheSameAs(other: Connection): boolean {
    const [ours, theirs] = [this.#options, other.#options].map((options) => JSON.stringify(options));
    return this.#origin() === other.#origin() && ours === theirs;
  }

  /** A client that has closed has nothing to drain, and the addon's `CLOSED` is the only error that can come. */
  async drain(): Promise<void> {
    await call('drain', this.#client?.id ?? this.#prepare()).catch(() => {});
  }

  close(how: CloseOptions): Promise<void> {
    // A later call may bring a timeout to one that hangs.
    if (this.#closed && Object.keys(how).length === 0) return this.#closed;
    const id = this.#client?.id ?? this.#prepare();
    this.#closed = closeClient(id, how).then(() => {
      // Not before, since the bodies that closing waits for may still take locks through the named exports.
      this.onClosed();
      if (how.timeout !== undefined) giveUpOnBodies(id);
    });
    return this.#closed;
  }

  /** Gives the sockets back. If it is used after all, it connects again to the same place. */
  release(): void {
    if (!this.#client || this.#closed) return;
    discard(this.#client.id);
    this.#client = undefined;
    this.#isConnected = false;
  }

  /** A store in memory has no sockets to give back, and its locks would go with its client. */
  get isInMemory(): boolean {
    return isInMemory(this.#source);
  }

  async #attempt(): Promise<void> {
    const id = this.#prepare();
    const origin = this.#client?.origin;
    try {
      if (origin instanceof LockError) throw origin;
      await call('connect', id);
      this.#source = origin;
      this.#isConnected = true;
    } catch (error) {
      if (!this.#closed || origin === error) throw error;
    }
  }

  /** Makes the addon's client. One that has never connected is replaced between attempts, if its origin has changed. */
  #prepare(): Id {
    const present = this.#client;
    if (present && (this.#isConnected || this.#connecting || this.#closed)) return present.id;
    const origin = this.refusal ?? this.#origin();
    if (present && (present.origin === origin || this.place !== null)) return present.id;
    if (present) void closeClient(present.id, {});
    const id = nextId();
    createClient(id, this.#settings(origin, id));
    this.#client = { id, origin };
    return id;
  }

  #origin(): Origin {
    // Read here and not in the addon, since a Worker and a Jest test each have a `process.env` of their own.
    return this.#source ?? (process.env.MONGO_LOCKED_URI?.trim() || this.#fallback);
  }

  /** Also makes the link to Node's driver that the call `id` needs, if it needs one. */
  #settings(origin: Origin, id: Id): Settings {
    const uri = typeof origin === 'string' ? origin : null;
    if (uri === null || (runtime() === 'wasm' && !isInMemory(uri)))
      links.set(id, new Link(origin instanceof LockError ? refusing(origin) : sourceOf(origin)));
    return [uri, this.#options, links.has(id)];
  }
}

/** The addon answers `CLOSED` for a client that has been discarded. */
function closeClient(id: Id, how: CloseOptions): Promise<void> {
  return call('close', [id, how]).then(
    () => discard(id),
    () => discard(id),
  );
}

function isInMemory(origin: Origin | undefined): boolean {
  return typeof origin === 'string' && origin.trim().startsWith('memory://');
}
