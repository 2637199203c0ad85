// Preloaded with `--import`, this makes `connect(uri)` go over a MongoClient of the application's. Its settings are
// those that would do most harm if a lock's commands took them on.

import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const { inBackground } = require('../../npm/dist/background.js');
const connections = require('../../npm/dist/connections.js');
const { connect } = connections;

const CARELESS = {
  retryWrites: true,
  readPreference: 'secondaryPreferred',
  readConcern: { level: 'local' },
  writeConcern: { w: 0 },
  useBigInt64: true,
  ignoreUndefined: true,
};

const clients = new Map();

function clientFor(uri) {
  if (!clients.has(uri)) {
    const client = new (require('mongodb').MongoClient)(uri, CARELESS);
    const db = client.db.bind(client);
    unreferenced(client, 'connect').db = (name) => unreferenced(db(name), 'command');
    clients.set(uri, client);
  }
  return clients.get(uri);
}

/** Nobody closes these clients, so they must not keep a test's process alive. */
function unreferenced(target, method) {
  const original = target[method].bind(target);
  target[method] = (...args) => inBackground(() => original(...args));
  return target;
}

connections.connect = (...args) =>
  typeof args[0] === 'string' && args[0].startsWith('mongodb://')
    ? connect(clientFor(args[0]), args[1])
    : connect(...args);
