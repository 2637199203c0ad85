import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { proxy } from '../tests/rig/index.mjs';
import { spread } from './deployments.mjs';
import { Link } from './link.mjs';
import { Remote } from './remote.mjs';
import { sum } from './statistics.mjs';

const WRITES = ['insert', 'update', 'delete', 'findAndModify'];
const MONITORING = ['hello', 'isMaster', 'serverStatus'];

/** The Node driver's default. The Rust driver's own, 10, would hold its peer back. */
const POOL_SIZE = 100;

export const freshName = () => randomUUID().slice(0, 8);

/** One measurement's workers and databases, on a deployment that outlives it. */
export class Stage {
  #deployment;
  #remotes = [];
  #links = [];
  #databases = [];
  #clusters = [];

  static async use(deployment, measure) {
    const stage = new Stage(deployment);
    try {
      return await measure(stage);
    } finally {
      await stage.#clear();
    }
  }

  constructor(deployment) {
    this.#deployment = deployment;
  }

  get deployment() {
    return this.#deployment;
  }

  /** With the journal, this is what mongo-locked waits for. A standalone server would skip it for a majority. */
  get #acknowledgers() {
    return this.#deployment.members || this.#deployment.shards ? 'majority' : 1;
  }

  /** Starts workers that share a new database or the contender's own servers, or have a store in memory each. */
  async start(contender, { processes = 1, memory = false, via = this.#deployment } = {}) {
    const cluster = await contender.deploy?.(this.#deployment);
    if (cluster) this.#clusters.push(cluster);
    const uri = cluster?.uri ?? (memory ? 'memory://' : this.database()(via));
    const remotes = [];
    while (remotes.length < processes) remotes.push(await this.launch(contender, uri));
    if (this.#deployment.shards) await spread(this.#deployment, this.#databases.at(-1));
    return remotes;
  }

  async launch(contender, uri) {
    const remote = await Remote.start(contender, uri);
    this.#remotes.push(remote);
    return remote;
  }

  /** A new database, as a function that gives its URI: the direct one, or that through a proxy or a link. */
  database() {
    const name = `bench_${freshName()}`;
    this.#databases.push(name);
    return (via = this.#deployment) =>
      via.uri(name, { w: this.#acknowledgers, journal: true, maxPoolSize: POOL_SIZE });
  }

  /** The collection of one of our workers. */
  locksOf({ uri }) {
    return this.#deployment.client.db(uri.match(/bench_\w+/)[0]).collection('locks');
  }

  /** Takes the options of `Link.open`. */
  async link(options) {
    const link = await Link.open(this.#deployment, options);
    this.#links.push(link);
    return link;
  }

  /** Runs `measure` on a stage of its own, so that what it starts is gone before the next begins. */
  aside(measure) {
    return Stage.use(this.#deployment, measure);
  }

  uri() {
    return this.#deployment.uri(`bench_${freshName()}`);
  }

  /** How many commands the primary runs in the next `ms`. */
  async commandsWithin(ms) {
    return (await this.countsDuring(ms)).commands;
  }

  /** The primary's commands, and the writes among them, in the `ms` that begin with `start`. */
  async countsDuring(ms, start) {
    const before = await this.#totals();
    await Promise.all([pause(ms), start?.()]);
    const { commands, writes } = await this.#totals();
    return { commands: commands - before.commands, writes: writes - before.writes };
  }

  /** How many sockets and change streams the primary has open. */
  async connections() {
    const admin = this.#deployment.client.db('admin');
    const streams = admin.aggregate([
      { $currentOp: { allUsers: true, idleCursors: true } },
      { $match: { 'cursor.originatingCommand.pipeline.0.$changeStream': { $exists: true } } },
    ]);
    const { connections } = await admin.command({ serverStatus: 1 });
    return { sockets: connections.current, streams: (await streams.toArray()).length };
  }

  /** Stops every server for `ms`. */
  async freeze(ms) {
    const servers = this.#deployment.members ?? [this.#deployment.server];
    for (const server of servers) server.freeze();
    await pause(ms);
    for (const server of servers) server.thaw();
  }

  /**
   * Adds to the result of `work` how many writes it caused. This waits for any that trail it, and for the
   * secondaries to catch up, since that work would otherwise fall on the next contender.
   */
  async withWrites(work) {
    const writes = async () => (await this.#totals()).writes;
    const before = await writes();
    const result = await work();
    let [earlier, latest] = [NaN, await writes()];
    while (latest !== earlier) [earlier, latest] = [latest, await pause(25).then(writes)];
    await this.#catchUp();
    return { ...result, writes: latest - before };
  }

  /** Reads a contender's writes off the wire, since a library may ignore the URI's write concern. */
  async requireDurability(contender) {
    const wire = await proxy(this.#deployment, { record: true });
    try {
      const [remote] = await this.start(contender, { via: wire });
      // Connecting sends a write that matches nothing, to see whether the server has a journal.
      wire.takeCommands();
      for (const callers of [1, 8]) {
        await remote.call('cycles', { name: freshName(), extent: { callers, count: 2 * callers } });
      }
      const writes = wire.commands.filter(({ name }) => WRITES.includes(name));
      const isDurable = ({ body }) =>
        body.writeConcern?.w === this.#acknowledgers && body.writeConcern.j === true;
      const grants = writes.filter(({ body }) => JSON.stringify(body).includes(contender.markOfGrant ?? ''));
      if (grants.length === 0 || !grants.every(isDurable)) {
        throw new Error(`${contender.label} does not wait for the journal where it should`);
      }
    } finally {
      await wire.stop();
    }
  }

  async #catchUp() {
    const writeConcern = { w: this.#deployment.members?.length ?? 1 };
    await this.#deployment.client.db('bench').collection('marks').insertOne({}, { writeConcern });
  }

  async #totals() {
    const { commands } = (await this.#deployment.client.db().command({ serverStatus: 1 })).metrics;
    const total = (names) => sum(names.map((name) => Number(commands[name].total ?? 0)));
    const work = Object.keys(commands).filter((name) => !MONITORING.includes(name));
    return { commands: total(work), writes: total(WRITES) };
  }

  /** Without the drop, the TTL monitor would delete this measurement's documents during a later one. */
  async #clear() {
    await Promise.all(this.#remotes.map((remote) => remote.stop()));
    await Promise.all(this.#clusters.map((cluster) => cluster.stop()));
    await Promise.all(this.#links.map((link) => link.close()));
    await Promise.all(this.#databases.map((name) => this.#deployment.client.db(name).dropDatabase()));
  }
}
