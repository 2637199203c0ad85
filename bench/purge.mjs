// A released lock's document stays for a minute, and then MongoDB's TTL monitor deletes it. The peers delete as they
// release, so a fair figure has to include that work.

import { until } from '../tests/rig/index.mjs';

/** Runs `measure` while the monitor rests, so that its work falls on nobody's turn. */
export async function withoutMonitor(deployment, measure) {
  await setMonitor(deployment, { ttlMonitorEnabled: false });
  try {
    return await measure();
  } finally {
    await setMonitor(deployment, { ttlMonitorEnabled: true, ttlMonitorSleepSecs: 60 });
  }
}

/** The milliseconds that the resting monitor needs to delete all of a collection, until a majority has the deletions. */
export async function timePurge(deployment, collection) {
  const everywhere = { writeConcern: { w: deployment.members?.length ?? 1, journal: true } };
  const { matchedCount } = await collection.updateMany({}, { $set: { purgeAt: new Date(0) } }, everywhere);

  await setMonitor(deployment, { ttlMonitorEnabled: true, ttlMonitorSleepSecs: 1 });
  let start = performance.now();
  const isEmpty = async () => {
    const left = await collection.estimatedDocumentCount();
    if (left === matchedCount) start = performance.now();
    return left === 0;
  };
  await until(isEmpty, { interval: 5, timeout: 120_000, what: 'the TTL monitor' });
  await collection.insertOne({}, { writeConcern: { w: 'majority', journal: true } });
  const ms = performance.now() - start;
  await setMonitor(deployment, { ttlMonitorEnabled: false });
  return ms;
}

function setMonitor(deployment, parameters) {
  const set = ({ client }) => client.db('admin').command({ setParameter: 1, ...parameters });
  return Promise.all((deployment.shards ?? [deployment]).map(set));
}
