// The servers that the workloads run on.

import { replicaSet, sharded, standalone } from '../tests/rig/index.mjs';
import { separateLeader } from './cores.mjs';
import { Link } from './link.mjs';

export const membersApart = (ms) => `members ${ms} ms apart`;

export const topologies = {
  standalone: () => standalone({ disk: true }),
  'replica set': () => threeMembers(),
  ...Object.fromEntries([2, 10].map((ms) => [membersApart(ms), () => apart(ms)])),
  'one-member replica set': () => replicaSet({ members: 1, disk: true }),
  'two shards': () => sharded({ disk: true }),
  'one shard and a spare': () => sharded({ disk: true, spares: 1 }),
};

async function threeMembers(options) {
  const set = await replicaSet({ members: 3, disk: true, ...options });
  const servers = set.members.map(({ server }) => server);
  await separateLeader((await set.primary()).server, servers);
  return set;
}

/** The members reach each other through links, and the clients are beside the primary. */
async function apart(roundTrip) {
  const links = [];
  const network = {
    async addGate({ host }) {
      const link = await Link.open({ hosts: [host] }, { roundTrip });
      links.push(link);
      return link.entrances[0].host;
    },
    isIsolated: () => false,
    close: () => Promise.all(links.map((link) => link.close())),
  };
  const set = await threeMembers({ network });
  return { ...(await set.directlyTo(await set.primary())), members: set.members, roundTrip };
}

/**
 * Spreads a library's collections over the shards. One that has a unique index besides `_id` cannot be sharded on that, and
 * stays whole.
 */
export async function spread(cluster, database) {
  for (const collection of await cluster.client.db(database).collections()) {
    const isFit = !(await collection.indexes()).some(({ unique }) => unique);
    if (isFit) await cluster.shardCollection(collection.namespace);
  }
}
