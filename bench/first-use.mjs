// `first-use.mjs URI [client]` tells what importing the package and taking a first lock cost a new process. With
// `client`, the process has a connected MongoClient beforehand, and locks over that.

import { importOurs } from './checkout.mjs';

const [uri, hasClient] = process.argv.slice(2);
const client = hasClient && (await (await import('mongodb')).MongoClient.connect(uri));

const before = process.memoryUsage.rss();
const start = performance.now();
const { connect } = await importOurs();
const ms = performance.now() - start;

const locks = await connect(client ?? uri);
const untilLock = await locks.withLock('first', () => performance.now() - start);
const bytes = process.memoryUsage.rss() - before;
console.log(JSON.stringify({ ms, untilLock, bytes }));
await client?.close();
