// Carries the addon's commands over Node's driver. It neither repeats a command nor judges a reply.
//
// Everything goes through `command` and `runCursorCommand`, which take no read concern, write concern or retryable
// writes from the client. Version 7 does send one again if the server has refused it as overloaded, or wants a new
// login. The refused copy has had no effect, so the core still knows of every copy that can land.

import { messageOf } from '../common/thrown.js';
import type { Ask, Fault } from './asks.js';
import { inBackground } from './background.js';
import { followChanges } from './changes.js';
import { Documents } from './documents.js';
import { CLOSED, DriverFault, faultOf, invalid } from './faults.js';
import { clearDeadSockets, GRACE_MS, sleep } from './sockets.js';
import { type ClientSource, OwnClient } from './source.js';
import type { Db, Document, MongoClient } from './types.js';

/** Whatever the client is set to. Keeping a `Long` as it is tells it from the other numbers. */
const OPTIONS = {
  readPreference: 'primary',
  promoteLongs: false,
  promoteValues: true,
  promoteBuffers: false,
  useBigInt64: false,
  raw: false,
  bsonRegExp: true,
  enableUtf8Validation: false,
};

export type Respond = (answer: { Ok: unknown } | { Err: Fault }) => void;

/** See `Opened` in crates/mongo-locked/src/transport/mongo/connection.rs. */
interface Opened {
  hosts: string;
  database: string | undefined;
  uri: string | undefined;
}

/** One client's way to its MongoClient. */
export class Link {
  #source: ClientSource | undefined;
  readonly #documents = new Documents();
  #isChecking = false;
  /** Making a `Db` takes a tenth of the driver's time for a command. */
  #last: Db | undefined;

  /** Without a `source`, the addon supplies a URI. */
  constructor(source: ClientSource | undefined) {
    this.#source = source;
  }

  /** From version 6.13 on, `signal` gives the command up and closes its socket. */
  serve(ask: Ask, signal: AbortSignal, answer: Respond): Promise<void> {
    return this.#inContext(ask.kind === 'open' && ask.uri !== null, async () => {
      try {
        answer({ Ok: await this.#perform(ask, signal, answer) });
      } catch (error) {
        answer({ Err: await this.#explain(error) });
      }
    });
  }

  /** Calls `onDead` if the commands that are under way can expect no answer. */
  check(patience: number, onDead: () => void): void {
    if (this.#isChecking) return;
    this.#isChecking = true;
    const hello = async (signal: AbortSignal) => await this.#command('admin', { hello: 1 }, { signal });
    void this.#inContext(false, () => clearDeadSockets(hello, patience, onDead)).finally(() => {
      this.#isChecking = false;
    });
  }

  /** The application's client stays open. */
  async close(): Promise<void> {
    if (this.#source instanceof OwnClient) await Promise.race([this.#source.close(), sleep(GRACE_MS)]);
  }

  #inContext<T>(willOwn: boolean, work: () => T): T {
    return willOwn || this.#source instanceof OwnClient ? inBackground(work) : work();
  }

  async #perform(ask: Ask, signal: AbortSignal, answer: Respond): Promise<unknown> {
    const documents = this.#documents;
    switch (ask.kind) {
      case 'open':
        return this.#open(ask.uri, ask.timeout);
      case 'run':
        return documents.fromDriver(
          await this.#command(ask.database, documents.toDriver(ask.command), { signal }),
        );
      case 'query':
      case 'openCursor': {
        const [database, options] = this.#database(ask.database, { signal });
        const cursor = database.runCursorCommand(documents.toDriver(ask.command), options);
        try {
          if (ask.kind === 'openCursor') return await cursor.tryNext().then(() => null);
          return (await cursor.toArray()).map((found) => documents.fromDriver(found));
        } finally {
          cursor.close().catch(() => {});
        }
      }
      case 'changes': {
        const run = (command: Document, extra: object) => this.#command(ask.database, command, extra);
        const pipeline = ask.pipeline.map((stage) => documents.toDriver(stage));
        const tell = (event: Document | null) => answer({ Ok: documents.fromDriver(event) });
        return await followChanges({ ...ask, pipeline, client: this.#client(), run }, signal, tell);
      }
      case 'close':
        return await this.close().then(() => null);
    }
  }

  #open(uri: string | null, timeout: number): Opened {
    if (uri !== null) this.#source ??= new OwnClient(uri, timeout);
    try {
      const { options, s } = this.#client();
      return {
        hosts: options.srvHost ?? options.hosts.join(','),
        database: this.#source?.database(),
        uri: this.#source?.isPicked ? undefined : s?.url,
      };
    } catch (error) {
      throw error instanceof DriverFault ? error : new DriverFault(invalid(messageOf(error)));
    }
  }

  #command(name: string, command: Document, extra: object): Promise<Document> {
    const [database, options] = this.#database(name, extra);
    return database.command(command, options);
  }

  #database(name: string, extra: object): [Db, options: object] {
    const client = this.#client();
    // The client's own timeout would replace the deadline that the core has put in the command.
    const timeout = client.options.timeoutMS === undefined ? undefined : { timeoutMS: 0 };
    if (this.#last?.client !== client || this.#last.databaseName !== name) this.#last = client.db(name);
    return [this.#last, { ...OPTIONS, ...timeout, ...extra }];
  }

  #client(): MongoClient {
    if (!this.#source) throw new Error('the link has not been opened');
    return this.#source.client();
  }

  /** A client whose first connect has failed refuses every command, until somebody tells it to connect again. */
  async #explain(error: unknown): Promise<Fault> {
    if (Object(error).name !== 'MongoTopologyClosedError') return faultOf(error);
    try {
      const client = this.#client();
      if (client.s?.hasBeenClosed) return CLOSED;
      await client.connect();
      return faultOf(error);
    } catch (cause) {
      return faultOf(cause);
    }
  }
}
