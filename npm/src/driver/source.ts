// Which MongoClient carries a client's commands: the application's, or one that we make for a URI.

import type { LockError } from '../common/error.js';
import { messageOf } from '../common/thrown.js';
import { inBackground } from './background.js';
import { DriverFault } from './faults.js';
import type { Db, MongoClient, MongooseConnection } from './types.js';

export interface ClientSource {
  /** Throws a `DriverFault` if there is none for now. */
  client(): MongoClient;
  /** The database that the application has named, if any. */
  database(): string | undefined;
  /** Whether that database was picked for the locks. If it only came with the client, the URI must name it too. */
  readonly isPicked?: boolean;
}

/** The driver's stand-in for a database that nobody has named. */
const UNNAMED = 'test';

/** By their shapes, since the application may have any copy of the driver. */
export function sourceOf(value: unknown): ClientSource | undefined {
  const has = (object: unknown, ...methods: string[]) =>
    typeof object === 'object' && methods.every((method) => typeof Object(object)[method] === 'function');
  if (has(value, 'db', 'startSession')) return ofClient(value as MongoClient);
  if (has(value, 'command', 'runCursorCommand')) return ofDatabase(value as Db);
  if (has(value, 'getClient', 'useDb')) return ofMongoose(value as MongooseConnection);
  // `import * as mongoose` has the instance as its default.
  const { connection, default: instance } = has(value, 'createConnection') ? Object(value) : Object();
  const ofInstance = connection ?? instance?.connection;
  return has(ofInstance, 'getClient') ? ofMongoose(ofInstance) : undefined;
}

/** Stands in for a source that is bad or missing, so that every attempt to connect says so. */
export function refusing({ code, message }: LockError): ClientSource {
  const refuse = () => {
    throw new DriverFault(code === 'NOT_CONFIGURED' ? { notConfigured: message } : { invalid: message });
  };
  return { client: refuse, database: refuse };
}

function ofClient(client: MongoClient): ClientSource {
  return { client: () => client, database: () => namedBy(client) };
}

/** Where nobody has named a database, `client.db('test')` cannot be told from `client.db()`. */
function ofDatabase({ client, databaseName }: Db): ClientSource {
  return {
    client: () => client,
    database: () => databaseName,
    get isPicked() {
      return databaseName !== UNNAMED || namedBy(client) !== undefined;
    },
  };
}

/** It is asked each time, since Mongoose makes a new client whenever it is told to connect. */
function ofMongoose(connection: MongooseConnection): ClientSource {
  const client = () => {
    const current = connection.getClient();
    if (current && connection.db) return current;
    throw new DriverFault({ unsent: 'Mongoose has not connected' });
  };
  const database = () => {
    const name = connection.db?.databaseName;
    return name === UNNAMED && !connection.$dbName && !connection._parent ? namedBy(client()) : name;
  };
  return { client, database };
}

/** A URI without a database must lead to the same place through the application's client as it does by itself. */
function namedBy({ options: { dbName }, s }: MongoClient): string | undefined {
  const isInUri = /^[^/]*\/\/[^/?]*\/[^?]|[?&]dbName=/i.test(s?.url ?? '');
  return dbName === UNNAMED && !isInUri ? undefined : dbName;
}

/** For WebAssembly, which has no driver of its own. As natively, the client does not keep Node alive. */
export class OwnClient implements ClientSource {
  readonly #uri: string;
  readonly #options: object;
  #client: MongoClient | undefined;

  constructor(uri: string, timeout: number) {
    this.#uri = uri;
    // As for the Rust driver, in crates/mongo-locked/src/transport/mongo/rust_driver/mod.rs.
    this.#options = {
      maxPoolSize: 48,
      maxConnecting: 24,
      retryWrites: false,
      retryReads: false,
      serverSelectionTimeoutMS: Math.ceil(Math.min(timeout / 2, 2000)),
      ...(!/[?&]maxIdleTimeMS=/i.test(uri) && { maxIdleTimeMS: 180_000 }),
      ...(!/[?&]appName=/i.test(uri) && { appName: 'mongo-locked' }),
    };
  }

  client(): MongoClient {
    this.#client ??= new (loadDriver().MongoClient)(this.#uri, this.#options);
    return this.#client;
  }

  database(): string | undefined {
    return namedBy(this.client());
  }

  /** A later command makes a new client. */
  async close(): Promise<void> {
    const client = this.#client;
    this.#client = undefined;
    await inBackground(() => client?.close().catch(() => {}));
  }
}

function loadDriver(): { MongoClient: new (uri: string, options: object) => MongoClient } {
  try {
    return require('mongodb');
  } catch (error) {
    const [cause] = messageOf(error).split('\n');
    throw new DriverFault({
      incompatible: `in WebAssembly, mongo-locked reaches MongoDB through Node's driver: run \`npm install mongodb\` (${cause})`,
    });
  }
}
