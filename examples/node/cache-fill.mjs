// Start several of these: a hundred callers in each want the same value, and one of them all computes it.

import { setTimeout as sleep } from 'node:timers/promises';
import { connect, once } from 'mongo-locked';

await connect();

async function cached(key, compute) {
  const { value } = await once(`cache:${key}`, { remember: '1 min', share: true }, compute);
  return value;
}

async function slowAnswer() {
  console.log('computing');
  await sleep(1000);
  return 42;
}

const answers = await Promise.all(Array.from({ length: 100 }, () => cached('answer', slowAnswer)));
console.log(`${answers.length} callers got ${[...new Set(answers)]}`);
