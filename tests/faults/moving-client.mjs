// A client that connects and then leaves its working directory. Each line of input makes it take a lock.

import { createInterface } from 'node:readline';
import { connect } from 'mongo-locked';

const locks = await connect(process.argv[2]);
process.chdir('/');

for await (const line of createInterface({ input: process.stdin })) {
  const outcome = await locks.withLock(JSON.parse(line), () => 'ran').catch((error) => error.message);
  console.log(JSON.stringify({ outcome }));
}
