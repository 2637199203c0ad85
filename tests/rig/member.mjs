import { stallJournal } from './journal.mjs';

/** One member of a replica set, and what can go wrong with it. */
export class Member {
  #network;
  #observer;

  constructor({ site, server, host, network }) {
    this.server = server;
    this.host = host;
    /** An admin client that talks to this member alone, in any state. */
    this.client = site.client([server.host], { directConnection: true });
    this.#network = network;
    const impatient = { directConnection: true, serverSelectionTimeoutMS: 1000, socketTimeoutMS: 5000 };
    this.#observer = site.client([server.host], impatient, { anonymous: true });
  }

  get isIsolated() {
    return this.#network?.isIsolated(this.server) ?? false;
  }

  /** The member's own view of itself, or nothing while it cannot answer. */
  async hello() {
    if (!this.server.isRunning || this.server.isFrozen) return undefined;
    return this.#observer
      .db()
      .command({ hello: 1 })
      .catch(() => undefined);
  }

  start(options) {
    return this.server.start(options);
  }

  kill(signal) {
    return this.server.kill(signal);
  }

  freeze() {
    this.server.freeze();
  }

  thaw() {
    this.server.thaw();
  }

  stallJournal() {
    return stallJournal(this.server, this.client);
  }

  /** Hands over to a secondary, and stands for no election for `seconds`. `force` needs no successor. */
  async stepDown({ seconds = 5, force = false } = {}) {
    await this.client
      .db()
      .command({ replSetStepDown: seconds, secondaryCatchUpPeriodSecs: force ? 0 : seconds, force });
  }

  /** Cuts it off from the other members. Clients still reach it, and what they write will roll back. */
  isolate() {
    if (!this.#network) throw new Error('isolate() needs replicaSet({ isolable: true })');
    this.#network.isolate(this.server);
  }

  rejoin() {
    this.#network?.rejoin(this.server);
  }
}
