// What we use of the `mongodb` package, versions 6 and 7, and of Mongoose.

export type Document = Record<string, unknown>;

export interface MongoClient {
  readonly options: {
    dbName?: string;
    hosts: object[];
    srvHost?: string;
    maxPoolSize: number;
    timeoutMS?: number;
  };
  /** The driver tells neither of these in public. */
  readonly s?: { url?: string; hasBeenClosed?: boolean };
  connect(): Promise<unknown>;
  close(): Promise<void>;
  db(name: string): Db;
  startSession(options: object): { endSession(): Promise<void> };
}

export interface Db {
  readonly databaseName: string;
  readonly client: MongoClient;
  command(command: Document, options: object): Promise<Document>;
  runCursorCommand(command: Document, options: object): Cursor;
}

export interface Cursor {
  toArray(): Promise<Document[]>;
  tryNext(): Promise<unknown>;
  close(): Promise<void>;
}

export interface MongooseConnection {
  /** There is none until it has connected. */
  readonly db?: Db;
  /** Its database was named by the option `dbName`, or by `useDb`. */
  readonly $dbName?: string;
  readonly _parent?: object;
  getClient(): MongoClient | undefined;
}
