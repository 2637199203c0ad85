// The thread behind a `Link`.

import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as pause } from 'node:timers/promises';
import { parentPort, workerData } from 'node:worker_threads';
import { dial, LOOPBACK } from '../tests/rig/loopback.mjs';

const { server, roundTrip, clients } = workerData;

/** Timers count whole milliseconds, so waiting out a smaller remainder would make every delay too long. */
const TOLERANCE = 0.5;

/** Everything takes equally long, so one queue in order of sending is also in order of arrival. */
const inTransit = [];
const sockets = Array.from({ length: clients }, () => new Set());
let peakSockets = 0;
let isStalled = false;
let timer;

function send(arrive) {
  inTransit.push({ due: performance.now() + roundTrip / 2, arrive });
  if (!timer) deliver();
}

function deliver() {
  clearTimeout(timer);
  timer = undefined;
  if (isStalled) return;
  const now = performance.now();
  const early = inTransit.findIndex(({ due }) => due > now + TOLERANCE);
  for (const { arrive } of inTransit.splice(0, early < 0 ? inTransit.length : early)) arrive();
  if (inTransit.length > 0) timer = setTimeout(deliver, Math.round(inTransit[0].due - now));
}

function relay(client, open) {
  open.add(client);
  peakSockets = Math.max(peakSockets, open.size);
  const upstream = dial(server);
  // On a real network, TCP's handshake takes a round trip before the first byte can leave.
  const handshake = pause(roundTrip);
  const toServer = (arrive) => handshake.then(() => send(arrive));

  client.on('error', () => {});
  client.on('data', (bytes) => toServer(() => upstream.write(bytes)));
  client.once('close', () => {
    open.delete(client);
    toServer(() => upstream.end());
  });
  upstream.on('data', (bytes) => send(() => client.write(bytes)));
  upstream.once('close', () => send(() => client.end()));
}

async function addEntrance(open) {
  const entrance = createServer({ noDelay: true }, (client) => relay(client, open));
  // With the default backlog, a storm of connections would wait in the kernel and go uncounted.
  await once(entrance.listen({ host: LOOPBACK, port: 0, backlog: 4096 }), 'listening');
  return `${LOOPBACK}:${entrance.address().port}`;
}

const requests = {
  stall() {
    isStalled = true;
  },
  resume() {
    isStalled = false;
    deliver();
  },
  reset() {
    for (const open of sockets) for (const client of open) client.resetAndDestroy();
  },
  peakSockets: () => peakSockets,
};

parentPort.on('message', (request) => parentPort.postMessage(requests[request]()));
parentPort.postMessage(await Promise.all(sockets.map(addEntrance)));
