// Cleans up after its parent. The end of stdin is the one notice that even a SIGKILLed parent gives.

import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';

const pids = new Set();
const directories = new Set();

for await (const line of createInterface({ input: process.stdin })) {
  const { started, ended, directory } = JSON.parse(line);
  if (started) pids.add(started);
  if (ended) pids.delete(ended);
  if (directory) directories.add(directory);
}

for (const pid of pids) {
  try {
    // The only signal that ends a frozen process.
    process.kill(pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}
for (const directory of directories) rmSync(directory, { recursive: true, force: true, maxRetries: 10 });
