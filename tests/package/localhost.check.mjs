// `connect()` with nothing configured goes to localhost:27017. In a network namespace, that port is ours.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { findMongod } from '../../scripts/mongod.mjs';
import { temporaryDirectory } from '../rig/index.mjs';
import { root, run } from './support.mjs';

test('the three-function example runs against a default MongoDB', async () => {
  const script = `
    ip link set lo up
    "$MONGOD" --dbpath "$DATA" --bind_ip 127.0.0.1 --nounixsocket --logpath "$DATA/log" --fork >&2
    "$NODE" examples/node/three-functions.mjs`;
  const env = { MONGOD: await findMongod(), DATA: temporaryDirectory(), NODE: process.execPath };
  // The server ends with the namespace's first process.
  const isolated = ['unshare', '--map-root-user', '--net', '--pid', '--kill-child'];
  const output = await run(root, [...isolated, 'sh', '-ec', script], env);
  assert.match(output, /^available\ntrue\nlocked by \d+\ntrue\n$/);
});
