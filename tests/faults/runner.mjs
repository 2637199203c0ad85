// A process that runs the job `x` and exits, as a pod does: `runner.mjs URI CALL OPTIONS`. A body lasts until a line
// on stdin says `succeed` or `fail`, or until SIGTERM closes the client, which makes it return early. With
// the option `isDeaf` it does not, and closing times out.

import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { connect } from 'mongo-locked';

const [uri, call, json] = process.argv.slice(2);
const [locks, { isDeaf, ...options }] = [await connect(uri), JSON.parse(json)];
const orders = createInterface({ input: process.stdin });
const report = (event) => console.log(JSON.stringify(event));
const exit = () => locks.close(isDeaf && { timeout: 10 }).then(() => process.exit());
process.once('SIGTERM', exit);

async function body({ signal }, run) {
  report({ began: true, attempt: run?.attempt });
  const [line] = await once(orders, 'line', isDeaf ? {} : { signal }).catch(() => []);
  if (line === '"fail"') throw new Error('the disk is full');
}

report({ ready: true });
if (call === 'schedule') {
  locks.schedule('x', { ...options, onError: ({ message }) => report({ told: message }) }, body);
} else {
  await locks[call]('x', options, body).then(exit, exit);
}
