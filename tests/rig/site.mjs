import { randomBytes } from 'node:crypto';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MongoClient } from 'mongodb';
import { findMongod, findMongos } from '../../scripts/mongod.mjs';
import { makeCertificates } from './certificates.mjs';
import { temporaryDirectory } from './cleanup.mjs';
import { Server } from './server.mjs';
import { formatUri } from './uri.mjs';

/**
 * What the processes of one deployment share: a directory, secrets, options and one tear-down.
 *
 * Options of every topology:
 * - `args`, `setParameter`: extras for each mongod
 * - `env`: extra environment, or a function from a process's name to it
 * - `testCommands`: enables failpoints
 * - `auth`: requires SCRAM, and makes a root user
 * - `tls`: requires TLS under a private CA; `{ flaw }` spoils the server's certificate
 * - `disk`: keeps the data off the RAM disk
 */
export class Site {
  #options;
  #directory;
  #securityArgs = [];
  #servers = [];
  #clients = [];
  #teardown = [];
  #isStopped = false;

  /** Gives what `build` makes of a new site, and leaves nothing behind if it fails. */
  static async build(options, build) {
    const site = new Site(options);
    try {
      await site.#secure();
      return await build(site);
    } catch (error) {
      await site.stop();
      throw error;
    }
  }

  constructor(options) {
    this.#options = options;
    this.#directory = temporaryDirectory({ disk: options.disk ?? false });
    this.onStop(() => rm(this.#directory, { recursive: true, force: true, maxRetries: 5 }));
  }

  async startMongod(name, roleArgs = []) {
    const { args = [], setParameter } = this.#options;
    const data = join(this.#directory, name);
    await mkdir(data);
    return this.#start({
      name,
      program: await findMongod(),
      args: [`--dbpath=${data}`, '--wiredTigerCacheSizeGB=0.25', ...roleArgs, ...args],
      // Five minutes of history for a hot document would crowd the small cache.
      parameters: { minSnapshotHistoryWindowInSeconds: 5, ...setParameter },
    });
  }

  async startMongos(name, args, env) {
    return this.#start({ name, program: await findMongos(), args, env });
  }

  /** A client that is closed with the site. Before the root user exists, it must be `anonymous`. */
  client(hosts, query, { anonymous = false } = {}) {
    const address = { ...this.#address(hosts, query), ...(anonymous && { credentials: undefined }) };
    const client = new MongoClient(formatUri(address, 'admin'), {
      heartbeatFrequencyMS: 500,
      minHeartbeatFrequencyMS: 50,
      tlsAllowInvalidHostnames: this.#options.tls?.flaw && true,
    });
    this.#clients.push(client);
    return client;
  }

  /** Works only once, and only on a primary: MongoDB lets a local stranger create the first user. */
  async createRootUser(host) {
    if (!this.credentials) return;
    const { username, password } = this.credentials;
    const client = this.client([host], { directConnection: true }, { anonymous: true });
    await client.db().command({ createUser: username, pwd: password, roles: ['root'] });
    await client.close();
  }

  /** The face that every topology shows to tests. */
  async deployment(hosts, query) {
    const address = this.#address(hosts, query);
    return {
      ...address,
      tls: this.tls,
      uri: (database, overrides) => formatUri(address, database, overrides),
      client: await this.client(hosts, query).connect(),
      stop: () => this.stop(),
    };
  }

  onStop(step) {
    this.#teardown.push(step);
  }

  async stop() {
    this.#isStopped = true;
    await Promise.all(this.#servers.map((server) => server.kill()));
    await Promise.all(this.#clients.map(abandon));
    await Promise.all(this.#teardown.splice(0).map((step) => step()));
  }

  async #start({ name, program, args, parameters, env = this.#envOf(name) }) {
    // One of several servers that start together may fail before the others get here.
    if (this.#isStopped) throw new Error(`Cannot start ${name}: its deployment has stopped`);
    const settings = {
      diagnosticDataCollectionEnabled: false,
      enableTestCommands: Boolean(this.#options.testCommands),
      ...parameters,
    };
    const server = new Server({
      name,
      program,
      env,
      directory: this.#directory,
      args: [
        ...args,
        ...this.#securityArgs,
        ...(process.platform === 'win32' ? [] : ['--nounixsocket']),
        // The proxy reads messages, so they must not be compressed.
        '--networkMessageCompressors=disabled',
        ...Object.entries(settings).map(([key, value]) => `--setParameter=${key}=${asText(value)}`),
      ],
    });
    this.#servers.push(server);
    await server.start();
    return server;
  }

  #envOf(name) {
    const { env } = this.#options;
    return typeof env === 'function' ? env(name) : env;
  }

  #address(hosts, query) {
    const defaults = {
      ...query,
      ...(this.credentials && { authSource: 'admin' }),
      ...(this.tls && { tls: true, tlsCAFile: this.tls.caFile }),
    };
    return { hosts, credentials: this.credentials, defaults };
  }

  async #secure() {
    if (this.#options.auth) {
      this.credentials = { username: 'root', password: randomBytes(12).toString('hex') };
      const keyFile = join(this.#directory, 'cluster.key');
      await writeFile(keyFile, randomBytes(24).toString('hex'), { mode: 0o600 });
      this.#securityArgs.push(`--keyFile=${keyFile}`);
    }
    if (this.#options.tls) {
      this.tls = await makeCertificates(this.#directory, this.#options.tls);
      this.#securityArgs.push(
        '--tlsMode=requireTLS',
        `--tlsCertificateKeyFile=${this.tls.serverFile}`,
        `--tlsCAFile=${this.tls.caFile}`,
        '--tlsAllowConnectionsWithoutCertificates',
      );
    }
  }
}

/** `close` alone may spend 30 s looking for a dead server to hand its sessions back to. */
function abandon(client) {
  client.s.sessionPool.sessions.clear();
  return client.close();
}

function asText(value) {
  return typeof value === 'object' ? JSON.stringify(value) : value;
}
