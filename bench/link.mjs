import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { formatUri } from '../tests/rig/uri.mjs';

/**
 * A network between clients and one server, which adds a round trip and loses nothing. The rig's proxy decodes
 * every message on its caller's event loop, and would be the bottleneck; this one relays bytes in its own thread.
 * Await one call before making the next.
 */
export class Link {
  #thread;

  /** One for each client, so that their sockets are counted apart. Each has the `uri` of a deployment. */
  entrances;

  static async open({ hosts, credentials }, { roundTrip = 0, clients = 1 } = {}) {
    if (hosts.length !== 1) throw new Error('A link leads to one server');
    const link = new Link();
    link.#thread = new Worker(new URL('link-thread.mjs', import.meta.url), {
      workerData: { server: hosts[0], roundTrip, clients },
    });
    const [entrances] = await once(link.#thread, 'message');
    link.entrances = entrances.map((host) => {
      // Or a client would learn a replica set's own address, and go round the link.
      const address = { hosts: [host], credentials, defaults: { directConnection: true } };
      return { host, uri: (database, query) => formatUri(address, database, query) };
    });
    return link;
  }

  /** Holds back every byte, in both directions and on new connections too, until `resume`. */
  stall() {
    return this.#ask('stall');
  }

  resume() {
    return this.#ask('resume');
  }

  /** Resets the connections that are open. Requests that are on their way still arrive. */
  reset() {
    return this.#ask('reset');
  }

  /** The most sockets that one client has had open at once. */
  peakSockets() {
    return this.#ask('peakSockets');
  }

  /** Adds to the result of `work` the share of that time for which the thread was busy. */
  async withBusyShare(work) {
    const { performance } = this.#thread;
    const before = performance.eventLoopUtilization();
    return { ...(await work()), busy: performance.eventLoopUtilization(before).utilization };
  }

  async close() {
    await this.#thread.terminate();
  }

  async #ask(request) {
    this.#thread.postMessage(request);
    const [reply] = await once(this.#thread, 'message');
    return reply;
  }
}
