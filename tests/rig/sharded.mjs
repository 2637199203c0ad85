import { Long, MaxKey } from 'mongodb';
import { formSet } from './replica-set.mjs';
import { Site } from './site.mjs';

const SHARDS = ['shard-0', 'shard-1'];

/**
 * Two single-member shards and a config server behind a mongos. Takes the options of `Site`. With `spares: 1`, the second
 * shard stays outside the cluster until `addSpare`.
 */
export function sharded({ spares = 0, ...options } = {}) {
  // A chunk cannot return to a shard until its old copy is gone, which by default takes 15 minutes.
  const setParameter = { orphanCleanupDelaySecs: 0, ...options.setParameter };

  return Site.build({ ...options, setParameter }, async (site) => {
    const single = async (name, role) => (await formSet(site, { set: name, names: [name], args: [role] }))[0];
    const [config, ...shards] = await Promise.all([
      single('config', '--configsvr'),
      ...SHARDS.map((name) => single(name, '--shardsvr')),
    ]);

    let routers = 0;
    const startRouter = (env) =>
      site.startMongos(`router-${routers++}`, [`--configdb=config/${config.host}`], env);
    const behind = async (router) => ({
      ...(await site.deployment([router.host], { directConnection: true })),
      router,
    });

    const router = await startRouter();
    await site.createRootUser(router.host);
    const cluster = await behind(router);
    const admin = cluster.client.db();
    const addShard = ({ server, host }) =>
      admin.command({ addShard: `${server.name}/${host}`, name: server.name });
    for (const shard of shards.slice(0, shards.length - spares)) await addShard(shard);
    // Chunks move only when a test says so.
    await admin.command({ balancerStop: 1 });

    return {
      ...cluster,
      shards,
      addRouter: async ({ env } = {}) => behind(await startRouter(env)),
      shardCollection: (namespace, key) => shardCollection(cluster.client, namespace, key),
      /** Also gives it the upper half of a collection with a hashed key, which is too small for the balancer to move. */
      async addSpare(namespace) {
        await addShard(shards[1]);
        const middle = { _id: Long.ZERO };
        // Before MongoDB 8 a new collection is split there already.
        await admin.command({ split: namespace, middle }).catch(() => {});
        await admin.command({ moveChunk: namespace, bounds: [middle, { _id: new MaxKey() }], to: SHARDS[1] });
      },
      moveChunk: (namespace) => moveChunk(cluster.client, namespace),
    };
  });
}

/** By default hashed, so that any handful of names lands on both shards. */
async function shardCollection(client, namespace, key = { _id: 'hashed' }) {
  await client.db().command({ enableSharding: namespace.split('.')[0] });
  await client.db().command({ shardCollection: namespace, key });
}

/** Moves the chunk that has rested longest to the other shard, so that repeated calls reach them all. */
async function moveChunk(client, namespace) {
  const config = client.db('config');
  const collection = await config.collection('collections').findOne({ _id: namespace });
  if (!collection) throw new Error(`${namespace} is not sharded`);
  // The bounds are 64-bit hashes, which a JavaScript number would round.
  const chunk = await config
    .collection('chunks')
    .findOne({ uuid: collection.uuid }, { sort: { lastmod: 1 }, promoteLongs: false });
  const to = SHARDS.find((shard) => shard !== chunk.shard);
  await client
    .db()
    .command({ moveChunk: namespace, bounds: [chunk.min, chunk.max], to, _waitForDelete: true });
  return { from: chunk.shard, to };
}
