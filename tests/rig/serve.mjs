// Runs a deployment for another program: prints `{"uri": ...}`, and stops when stdin closes.
// A sharded one also takes database names on stdin, and answers once it has sharded their locks.
// It keeps the chunks of the latest one moving.

import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';
import { ensureTools } from '../../scripts/tools.mjs';

const BUILDERS = { standalone: 'standalone', 'replica-set': 'replicaSet', sharded: 'sharded' };
const REST_BETWEEN_MOVES = 500;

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

let inUse;
if (topology === 'sharded') keepChunksMoving();
for await (const database of createInterface({ input: process.stdin })) {
  if (topology !== 'sharded') continue;
  const namespace = `${database}.locks`;
  await deployment.shardCollection(namespace);
  inUse = namespace;
  console.log(JSON.stringify({ sharded: namespace }));
}
inUse = undefined;
await deployment.stop();
process.exit();

async function keepChunksMoving() {
  for (;;) {
    await pause(REST_BETWEEN_MOVES);
    const namespace = inUse;
    if (!namespace) continue;
    // A test may drop its collection or build an index at any moment, and either one fails a move.
    await deployment.moveChunk(namespace).catch((error) => {
      if (namespace === inUse) console.error(`A chunk of ${namespace} stayed put: ${error.message}`);
    });
  }
}
