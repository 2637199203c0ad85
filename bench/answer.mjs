import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';

/** Collects garbage, twice because an addon's finalizers run only after the first. */
async function collect() {
  globalThis.gc();
  await pause(10);
  globalThis.gc();
  return {};
}

/** A Node worker's end of `Remote`. It says that it is ready, and then answers each JSON line with one. */
export async function answer(own) {
  const operations = { collect, ...own };
  console.log('{}');
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    console.log(JSON.stringify(await operations[request.op](request)));
  }
  process.exit();
}
