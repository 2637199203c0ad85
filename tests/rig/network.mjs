import { dial, listen } from './loopback.mjs';
import { decodeRequest, onMessages } from './wire.mjs';

/**
 * The links between the members of a replica set. Each member is known by the address of a gate in front
 * of it, which can turn other members away and still let clients in.
 */
export class Network {
  #gates = [];
  #links = new Set();
  #isolated = new Set();

  /** Gives the address under which `server` joins the set. */
  async addGate(server) {
    const gate = await listen((socket) => this.#admit(socket, server));
    this.#gates.push(gate);
    return gate.host;
  }

  isolate(server) {
    this.#isolated.add(server.port);
    for (const link of this.#links) if (this.#isSevered(link)) link.socket.destroy();
  }

  rejoin(server) {
    this.#isolated.delete(server.port);
  }

  isIsolated(server) {
    return this.#isolated.has(server.port);
  }

  async close() {
    await Promise.all(this.#gates.map((gate) => gate.close()));
  }

  #admit(socket, server) {
    const upstream = dial(server.host);
    let link;
    onMessages(socket, (message) => {
      link ??= { socket, from: callerPort(message), to: server.port };
      this.#links.add(link);
      if (this.#isSevered(link)) socket.destroy();
      else upstream.write(message);
    });
    upstream.pipe(socket);
    upstream.once('close', () => socket.destroySoon());
    socket.once('close', () => {
      this.#links.delete(link);
      upstream.destroySoon();
    });
  }

  #isSevered({ from, to }) {
    return from !== undefined && from !== to && (this.#isolated.has(from) || this.#isolated.has(to));
  }
}

/** With test commands on, a server names itself in its handshake. Clients never do. */
function callerPort(handshake) {
  const { hostInfo } = decodeRequest(handshake).body;
  return hostInfo === undefined ? undefined : Number(hostInfo.split(':').at(-1));
}
