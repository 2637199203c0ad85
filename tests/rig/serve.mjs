// Runs a deployment for another program: prints `{"uri": ...}`, and stops when stdin closes.
// A sharded one also takes database names on stdin, and answers once it has sharded their locks.

import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';
import { ensureTools } from '../../scripts/tools.mjs';

const BUILDERS = { standalone: 'standalone', 'replica-set': 'replicaSet', sharded: 'sharded' };
const REST_BETWEEN_MOVES = 500;
// Older databases belong to tests that have finished.
const DATABASES_IN_USE = 4;

const [topology, ...flags] = process.argv.slice(2);
if (!Object.hasOwn(BUILDERS, topology) || flags.some((flag) => flag !== '--test-commands')) {
  console.error(`Usage: serve.mjs <${Object.keys(BUILDERS).join('|')}> [--test-commands]`);
  process.exit(64);
}

await ensureTools();
// Not a static import: on a fresh clone the driver has only just arrived.
const rig = await import('./index.mjs');
const deployment = await rig[BUILDERS[topology]]({ testCommands: flags.length > 0 });
console.log(JSON.stringify({ uri: deployment.uri('') }));

const namespaces = [];
if (topology === 'sharded') keepChunksMoving();
for await (const database of createInterface({ input: process.stdin })) {
  if (topology !== 'sharded') continue;
  const namespace = `${database}.locks`;
  await deployment.shardCollection(namespace);
  namespaces.push(namespace);
  console.log(JSON.stringify({ sharded: namespace }));
}
namespaces.length = 0;
await deployment.stop();
process.exit();

async function keepChunksMoving() {
  for (let turn = 0; ; turn++) {
    await pause(REST_BETWEEN_MOVES);
    const inUse = namespaces.slice(-DATABASES_IN_USE);
    if (inUse.length === 0) continue;
    const namespace = inUse[turn % inUse.length];
    // A test may drop its collection or build an index at any moment, and either one fails a move.
    await deployment.moveChunk(namespace).catch((error) => {
      if (namespaces.includes(namespace))
        console.error(`A chunk of ${namespace} stayed put: ${error.message}`);
    });
  }
}
