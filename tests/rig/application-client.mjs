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

connections.connect = async (...args) => {
  const [uri, options] = args;
  if (typeof uri !== 'string' || !uri.startsWith('mongodb://')) return await connect(...args);
  const client = new (require('mongodb').MongoClient)(uri, CARELESS);
  // Nobody closes this client, so it must not keep the test's process alive.
  const db = client.db.bind(client);
  const unreferenced = (target, method) => {
    const original = target[method].bind(target);
    target[method] = (...args) => inBackground(() => original(...args));
    return target;
  };
  unreferenced(client, 'connect').db = (name) => unreferenced(db(name), 'command');
  return await connect(client, options);
};
