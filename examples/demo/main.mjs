// `npm run demo`: Node and Rust processes contend for one lock. `--no-build` uses the last build.

import { parseArgs } from 'node:util';
import { build } from '../../scripts/build.mjs';
import { ensureTools } from '../../scripts/tools.mjs';
import { heading, score } from './board.mjs';

const { values } = parseArgs({ options: { 'no-build': { type: 'boolean' } } });
await ensureTools();
if (!values['no-build']) await build({ debug: true });

// These need the tools, which a fresh clone has only now.
const { replicaSet } = await import('../../tests/rig/index.mjs');
const { count, INCREMENTS } = await import('./crew.mjs');

const given = process.env.MONGO_LOCKED_URI;
console.log(given ? 'Using the MongoDB in MONGO_LOCKED_URI.' : 'Starting a throwaway MongoDB.');
// However this process ends, the rig's watchdog ends the server and the workers.
const server = given ? undefined : await replicaSet();
const uri = given || server.uri('demo');
// One plain message for a bad URI, in place of a stack trace from each worker.
const { connect } = await import('mongo-locked');
const probe = await connect(uri).catch((error) => {
  console.error(error.message);
  process.exit(2);
});
await probe.close();

heading(
  'With the lock',
  'Four processes each read a counter from a file, work a while, and write it back plus one.',
);
const locked = await count({ uri, locked: true });
heading('With no lock', 'The same workers do the same again.');
const unlocked = await count({ uri, locked: false });
await server?.stop();

heading('The count', `Each run added one, ${INCREMENTS} times.`);
score('With the lock', locked, INCREMENTS);
score('With no lock', unlocked, INCREMENTS);
console.log();
process.exitCode = locked === INCREMENTS ? 0 : 1;
