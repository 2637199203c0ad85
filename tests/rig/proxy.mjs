import { listen } from './loopback.mjs';
import { Relay } from './relay.mjs';
import { deferred } from './until.mjs';
import { formatUri } from './uri.mjs';
import { decodeBody, decodeRequest, rewriteReply } from './wire.mjs';

const HOUSEKEEPING = new Set(['hello', 'isMaster', 'ismaster', 'saslStart', 'saslContinue', 'endSessions']);
const NO_DELAY = { ms: 0 };

/**
 * A faulty link to a deployment without TLS, or to one `host:port`. It covers every member of a replica set.
 *
 * A command is `{ name, database, body }`. A `match` is a command's name, or a predicate on a command, and
 * never sees handshakes or heartbeats. Long runs pass `record: false`, to keep no commands.
 */
export async function proxy(target, { record = true } = {}) {
  if (target.tls) throw new Error('The proxy cannot read TLS');
  const address =
    typeof target === 'string' ? { hosts: [target], defaults: { directConnection: true } } : target;
  return FaultyLink.open(address, record);
}

class FaultyLink {
  /** What clients have sent, apart from handshakes, heartbeats and swallowed traffic. */
  commands = [];
  /** How many connections clients have open, have had open at once, and have made in all. */
  connections = { open: 0, peak: 0, total: 0 };
  #target;
  #record;
  #listeners = new Map();
  #relays = new Set();
  #newConnections = 'pass';
  #requestDelay = NO_DELAY;
  #replyDelay = NO_DELAY;
  #traps = [];
  #frost;

  static async open(target, record) {
    const link = new FaultyLink();
    link.#target = target;
    link.#record = record;
    for (const host of target.hosts)
      link.#listeners.set(host, await listen((socket) => link.#accept(socket, host)));
    return link;
  }

  get hosts() {
    return [...this.#listeners.values()].map(({ host }) => host);
  }

  uri = (database, query) => formatUri({ ...this.#target, hosts: this.hosts }, database, query);

  /** Gives the commands recorded since the last call. */
  takeCommands() {
    return this.commands.splice(0);
  }

  /** Without a `match`, this slows handshakes and heartbeats too. */
  delayRequests(ms, match) {
    this.#requestDelay = { ms, match };
  }

  delayReplies(ms, match) {
    this.#replyDelay = { ms, match };
  }

  /** Closes the open connections. New ones work. */
  disconnect() {
    for (const relay of this.#relays) relay.close();
  }

  /** Closes the open connections, and every new one until `heal`. */
  cut() {
    this.#newConnections = 'close';
    this.disconnect();
  }

  /** Silences the open connections without closing them. New ones work, even after `swallow`. */
  strand() {
    this.#newConnections = 'pass';
    for (const relay of this.#relays) relay.isDead = true;
  }

  /** Silences the open connections, and every new one until `heal`. */
  swallow() {
    this.strand();
    this.#newConnections = 'swallow';
  }

  /** Keeps back the traffic of every connection, open or new, until `heal`. Nothing is lost. */
  freeze() {
    this.#frost ??= deferred();
    for (const relay of this.#relays) relay.freezeUntil(this.#frost.promise);
  }

  /** Passes the next matching request on, and gives `{ command, replay }` to send it again. */
  duplicateNext(match) {
    return this.#trap(match, ({ command, message, relay, forward }) => {
      forward();
      return { command, replay: async () => decodeBody(await relay.sendApart(message)) };
    });
  }

  /** Keeps the next matching request back, and gives `{ command, land, isOpen }` to deliver it. */
  holdNext(match) {
    return this.#trap(match, ({ command, message, relay }) => ({
      command,
      land: () => relay.land(message),
      isOpen: () => this.#relays.has(relay),
    }));
  }

  /** Lets the next matching request take effect unanswered, and then gives `{ command, reply }`. */
  dropNextReply(match, { disconnect = false } = {}) {
    return this.#trap(match, async ({ command, relay, forward, divertReply }) => {
      forward();
      const reply = await divertReply();
      if (disconnect) relay.close();
      return { command, reply: decodeBody(reply) };
    });
  }

  /** Ends every fault. Silenced connections have lost messages, so they are closed. */
  heal() {
    this.#newConnections = 'pass';
    this.#requestDelay = NO_DELAY;
    this.#replyDelay = NO_DELAY;
    this.#traps = [];
    this.#frost?.resolve();
    this.#frost = undefined;
    for (const relay of this.#relays) if (relay.isDead) relay.close();
  }

  async stop() {
    this.cut();
    await Promise.all([...this.#listeners.values()].map((listener) => listener.close()));
  }

  #trap(match = () => true, spring) {
    return new Promise((resolve) =>
      this.#traps.push({ match, spring: (request) => resolve(spring(request)) }),
    );
  }

  #accept(socket, host) {
    if (this.#newConnections === 'close') return socket.destroy();
    this.#count(socket);

    // A connection carries one request at a time, so a reply always belongs to the latest.
    let latest;
    const relay = new Relay(socket, this.#target.pastGates?.get(host) ?? host, {
      onRequest: (message) => {
        latest = { command: decodeRequest(message) };
        this.#onRequest(relay, message, latest);
      },
      onReply: (message) => {
        if (latest.divert) latest.divert(message);
        else
          relay.toClient(this.#disguise(message, latest.command), delayFor(latest.command, this.#replyDelay));
      },
      onClose: () => this.#relays.delete(relay),
    });
    relay.isDead = this.#newConnections === 'swallow';
    if (this.#frost) relay.freezeUntil(this.#frost.promise);
    this.#relays.add(relay);
  }

  #count(socket) {
    const { connections } = this;
    connections.total++;
    connections.peak = Math.max(connections.peak, ++connections.open);
    socket.once('close', () => connections.open--);
  }

  #onRequest(relay, message, exchange) {
    const { command } = exchange;
    if (this.#record && !HOUSEKEEPING.has(command.name)) this.commands.push(command);

    const forward = () => relay.toServer(message, delayFor(command, this.#requestDelay));
    const trap = this.#traps.find(({ match }) => matches(command, match));
    if (!trap) return forward();

    this.#traps.splice(this.#traps.indexOf(trap), 1);
    const divertReply = () => new Promise((divert) => Object.assign(exchange, { divert }));
    trap.spring({ command, message, relay, forward, divertReply });
  }

  /** A driver goes to the addresses that a member reports, so those must be ours. */
  #disguise(reply, command) {
    if (!HOUSEKEEPING.has(command.name) || !reply.includes('setName')) return reply;
    const ours = (host) => this.#listeners.get(host)?.host ?? host;
    return rewriteReply(reply, (hello) => ({
      ...hello,
      me: ours(hello.me),
      hosts: hello.hosts?.map(ours),
      primary: ours(hello.primary),
    }));
  }
}

function matches(command, match) {
  if (HOUSEKEEPING.has(command.name)) return false;
  return typeof match === 'string' ? command.name === match : match(command);
}

function delayFor(command, { ms, match }) {
  return match === undefined || matches(command, match) ? ms : 0;
}
