// Preloaded with `--import`, this makes `connect(uri)` go over a MongoClient of the application's. Its settings are
// those that would do most harm if a lock's commands took them on.

import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const { inBackground } = require('../../npm/dist/driver/background.js');
const { Link } = require('../../npm/dist/driver/link.js');
const connections = require('../../npm/dist/client/default-client.js');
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
  if (!clients.has(uri)) clients.set(uri, new (require('mongodb').MongoClient)(uri, CARELESS));
  return clients.get(uri);
}

// Nobody closes these clients, so their sockets must not keep a test's process alive.
for (const method of ['serve', 'check']) {
  const original = Link.prototype[method];
  Link.prototype[method] = function (...args) {
    return inBackground(() => original.apply(this, args));
  };
}

connections.connect = (...args) =>
  typeof args[0] === 'string' && args[0].startsWith('mongodb://')
    ? connect(clientFor(args[0]), args[1])
    : connect(...args);
