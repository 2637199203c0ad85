// Start several of these: a hundred callers in each miss the cache, and one of them all fills it.

import { setTimeout as sleep } from 'node:timers/promises';
import { connect, once } from 'mongo-locked';
import { MongoClient } from 'mongodb';

await connect();
const client = new MongoClient(process.env.MONGO_LOCKED_URI);
const cache = client.db().collection('cache');

async function cached(key, compute) {
  const hit = await cache.findOne({ _id: key });
  if (hit) return hit.value;
  // Keep `remember` longer than a fill takes, and shorter than an entry lives.
  await once(`fill:${key}`, { remember: '1 min', wait: 'forever' }, async () => {
    await cache.updateOne({ _id: key }, { $set: { value: await compute() } }, { upsert: true });
  });
  return (await cache.findOne({ _id: key })).value;
}

async function slowAnswer() {
  console.log('computing');
  await sleep(1000);
  return 42;
}

const answers = await Promise.all(Array.from({ length: 100 }, () => cached('answer', slowAnswer)));
console.log(`${answers.length} callers got ${[...new Set(answers)]}`);
await client.close();
