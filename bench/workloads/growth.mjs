// A second shard joins a cluster under load, and takes half of the locks.

import { setTimeout as pause } from 'node:timers/promises';
import { oursInNode } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge, sum } from '../statistics.mjs';

const LEASES = 10_000;
const callers = 256;

/** The default, so a lease that has not been renewed since the move is lost by the end. */
const TTL = 30_000;

/** How many documents each shard has inserted or updated. */
function documentsWritten({ shards }) {
  const written = async ({ client }) => {
    const { inserted, updated } = (await client.db().command({ serverStatus: 1 })).metrics.document;
    return Number(inserted) + Number(updated);
  };
  return Promise.all(shards.map(written));
}

export const growth = {
  id: 'growth',
  group: 'shards',
  topology: 'one shard and a spare',
  title: 'A second shard is added under load',
  contenders: [oursInNode],

  async compare(stage, pace) {
    const [cluster, count, ttl] = [stage.deployment, pace.size(LEASES), pace.size(TTL)];
    const [holder, worker] = await stage.start(oursInNode, { processes: 2 });
    await holder.call('gather', { name: freshName(), extent: { callers, count }, ttl });

    let isOver = false;
    const keepWorking = async () => {
      while (!isOver) await worker.call('cycles', { name: 'own', extent: { callers, ms: 500 }, reuse: true });
    };
    async function grow() {
      await pause(ttl / 6);
      const start = performance.now();
      await cluster.addSpare(stage.locksOf(holder).namespace);
      const [seconds, before] = [(performance.now() - start) / 1000, await documentsWritten(cluster)];
      await pause(ttl);
      const writes = (await documentsWritten(cluster)).map((total, shard) => total - before[shard]);
      return { seconds, share: (100 * Math.max(...writes)) / sum(writes) };
    }
    const grown = grow().finally(() => {
      isOver = true;
    });
    const [{ seconds, share }] = await Promise.all([grown, keepWorking()]);

    const { held } = await holder.call('census');
    const rows = [{ label: oursInNode.label, kind: 'ours', value: seconds, lost: count - held, share }];
    return {
      unit: 's to add it and move half the locks',
      columns: { lost: 'Lost', share: 'The busier shard’s writes, %' },
      rows,
      targets: [
        judge(rows, 'leases lost', ({ lost }) => lost, ['at most', 0]),
        judge(rows, 'the busier shard’s writes', (row) => row.share, ['at most', 60, '%']),
      ],
    };
  },
};
