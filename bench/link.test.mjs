import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { dial, listen } from '../tests/rig/loopback.mjs';
import { until } from '../tests/rig/until.mjs';
import { Link } from './link.mjs';

async function linkToEcho(t, options) {
  const echo = await listen((socket) => socket.pipe(socket));
  const link = await Link.open({ hosts: [echo.host] }, options);
  t.after(() => link.close().then(echo.close));
  return link;
}

async function timeEcho(socket) {
  const start = performance.now();
  socket.write('x');
  await once(socket, 'data');
  return performance.now() - start;
}

test('a link adds its round trip, and another to a new connection', async (t) => {
  const link = await linkToEcho(t, { roundTrip: 50 });
  const socket = dial(link.entrances[0].host);
  assert.ok((await timeEcho(socket)) > 95);
  assert.ok((await timeEcho(socket)) > 48);
});

test('a stalled link holds bytes back, and then delivers all of them in order', async (t) => {
  const link = await linkToEcho(t, { roundTrip: 2 });
  await link.stall();
  const [sent, received] = [randomBytes(2 ** 20), []];
  dial(link.entrances[0].host)
    .on('data', (bytes) => received.push(bytes))
    .write(sent);
  await pause(100);
  assert.equal(received.length, 0);
  await link.resume();
  await until(() => Buffer.concat(received).equals(sent));
});

test('a link counts the open sockets of each client apart, and works on after a reset', async (t) => {
  const link = await linkToEcho(t, { clients: 2 });
  for (let round = 0; round < 2; round++) {
    const sockets = [0, 0, 0, 1, 1].map((client) => dial(link.entrances[client].host));
    await Promise.all(sockets.map(timeEcho));
    await link.reset();
    await until(() => sockets.every(({ closed }) => closed));
    assert.equal(await link.peakSockets(), 3);
  }
});
