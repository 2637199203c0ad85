// A client that a test can stop, kill or give a wrong clock.

import { createInterface } from 'node:readline';
import { connect, fenced } from 'mongo-locked';
import { MongoClient } from 'mongodb';

const uri = process.argv[2];
const locks = await connect(uri);
let lease;

const actions = {
  now: () => Date.now(),
  isHeld: () => lease.isHeld,
  async tryAcquire(name, options) {
    lease = await locks.tryAcquire(name, options);
    return lease?.token ?? null;
  },
  release: () => lease.release(),
  acquireLock: (name, ms) => locks.acquireLock(name, new Date(Date.now() + ms), process.pid),
  getLockStatus: (name) => locks.getLockStatus(name),
  write: (value) =>
    fenced(lease, new MongoClient(uri).db().collection('data')).updateOne({ _id: 1 }, { $set: { value } }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { action, args } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ action, result: await actions[action](...args) }));
  } catch (error) {
    console.log(JSON.stringify({ action, result: error.code ?? error.stack }));
  }
}
