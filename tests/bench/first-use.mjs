// `first-use.mjs URI` tells what importing the package and taking a first lock cost a new process.

import { importOurs } from './checkout.mjs';

const before = process.memoryUsage.rss();
const start = performance.now();
const { connect } = await importOurs();
const ms = performance.now() - start;

const locks = await connect(process.argv[2]);
await locks.withLock('first', () => {});
const bytes = process.memoryUsage.rss() - before;
console.log(JSON.stringify({ ms, bytes }));
