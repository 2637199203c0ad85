// A fixed lease: one attempt, no renewal, under the holder's name.

import { acquireLock, connect, getLockStatus, releaseLock } from 'mongo-locked';

await connect(); // MONGO_LOCKED_URI, or else mongodb://localhost:27017

console.log(await getLockStatus('test_lock')); // available
console.log(await acquireLock('test_lock', new Date(Date.now() + 10_000), process.pid)); // true
console.log(await getLockStatus('test_lock')); // locked by <pid>
console.log(await releaseLock('test_lock', process.pid)); // true
