import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

export const LOOPBACK = '127.0.0.1';

/** A port below the ephemeral range, where no outgoing connection takes it while its server restarts. */
export async function freePort() {
  for (;;) {
    const port = randomInt(10_000, 27_000);
    const probe = createServer().listen(port, LOOPBACK);
    try {
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      return port;
    } catch (error) {
      if (error.code !== 'EADDRINUSE') throw error;
    }
  }
}

/** Accepts connections on a new port. `close` also ends those that are open. */
export async function listen(onConnection) {
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.once('close', () => sockets.delete(socket));
    onConnection(tolerant(socket));
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  return {
    host: `${LOOPBACK}:${server.address().port}`,
    async close() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}

export function dial(host) {
  const [address, port] = host.split(':');
  if (address !== LOOPBACK) throw new Error(`The rig connects only to ${LOOPBACK}, not to ${host}`);
  return tolerant(connect({ host: address, port: Number(port), noDelay: true }));
}

/** Resets are routine under faults, and the `close` event that follows is all that matters. */
function tolerant(socket) {
  return socket.on('error', () => {});
}
