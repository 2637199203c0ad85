import { setTimeout as pause } from 'node:timers/promises';
import { dial } from './loopback.mjs';
import { decodeBody, onMessages } from './wire.mjs';

/** One client's connection through the proxy. Each direction keeps its order, however it is delayed. */
export class Relay {
  /** A dead relay passes nothing on, not even a hang-up. */
  isDead = false;
  #client;
  #server;
  #queues = new Map();

  constructor(client, host, { onRequest, onReply, onClose }) {
    this.host = host;
    this.#client = client;
    this.#server = dial(host);
    onMessages(client, (message) => this.isDead || onRequest(message));
    onMessages(this.#server, (message) => this.isDead || onReply(message));
    // Behind whatever is queued: a delayed request still lands after its sender has given up.
    client.once('close', () => this.#enqueue(this.#server, 0, () => this.#server.destroySoon()));
    this.#server.once('close', () => this.#enqueue(client, 0, () => this.isDead || client.destroySoon()));
    Promise.all([client, this.#server].map(closed)).then(onClose);
  }

  toServer(message, delay = 0) {
    this.#enqueue(this.#server, delay, () => this.isDead || this.#server.write(message));
  }

  toClient(message, delay = 0) {
    this.#enqueue(this.#client, delay, () => this.isDead || this.#client.write(message));
  }

  /** Sends a request on a connection of its own, which is not authenticated, and gives the raw reply. */
  sendApart(message) {
    return new Promise((resolve, reject) => {
      const socket = dial(this.host);
      socket.once('close', () => reject(new Error(`${this.host} hung up without a reply`)));
      onMessages(socket, (reply) => {
        resolve(reply);
        socket.destroy();
      });
      socket.write(message);
    });
  }

  /** Delivers a request that was held back, whether or not its sender still waits, and gives the reply. */
  async land(message) {
    const reply = await this.sendApart(message);
    this.toClient(reply);
    return decodeBody(reply);
  }

  /** Keeps back whatever comes from now on, in both directions, until `thawed` resolves. */
  freezeUntil(thawed) {
    for (const socket of [this.#client, this.#server]) this.#enqueue(socket, 0, () => thawed);
  }

  close() {
    this.#client.destroy();
    this.#server.destroy();
  }

  #enqueue(socket, delay, action) {
    // Unreferenced, so that a long delay does not keep a finished test alive.
    const due = delay > 0 ? pause(delay, undefined, { ref: false }) : undefined;
    this.#queues.set(socket, Promise.all([this.#queues.get(socket), due]).then(action));
  }
}

function closed(socket) {
  return new Promise((resolve) => socket.once('close', resolve));
}
