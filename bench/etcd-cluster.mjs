import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { spawnWatched, temporaryDirectory } from '../tests/rig/cleanup.mjs';
import { fromCondaForge } from '../tests/rig/conda.mjs';
import { freePort, LOOPBACK } from '../tests/rig/loopback.mjs';
import { until } from '../tests/rig/until.mjs';
import { separateLeader } from './cores.mjs';
import { Link } from './link.mjs';

export const ETCD_VERSION = '3.4.16';

let installed;

/**
 * Three members with etcd's defaults, by which a write is on the disks of a majority. They may be a `roundTrip` apart. `uri`
 * is the leader's address.
 */
export async function etcdCluster({ roundTrip }) {
  installed ??= fromCondaForge(`etcd=${ETCD_VERSION}`, 'etcd');
  const [program, directory] = [await installed, temporaryDirectory()];
  const address = async () => `${LOOPBACK}:${await freePort()}`;
  const members = [];
  for (const name of ['a', 'b', 'c']) {
    const peerHost = await address();
    const link = roundTrip && (await Link.open({ hosts: [peerHost] }, { roundTrip }));
    members.push({
      name,
      host: await address(),
      peerHost,
      link,
      knownAs: link?.entrances[0].host ?? peerHost,
    });
  }

  const cluster = members.map(({ name, knownAs }) => `${name}=http://${knownAs}`).join(',');
  const processes = members.map(({ name, host, peerHost, knownAs }) => {
    const args = [
      `--name=${name}`,
      `--data-dir=${join(directory, name)}`,
      `--initial-cluster=${cluster}`,
      ...['listen-client-urls', 'advertise-client-urls'].map((flag) => `--${flag}=http://${host}`),
      `--listen-peer-urls=http://${peerHost}`,
      `--initial-advertise-peer-urls=http://${knownAs}`,
    ];
    return spawnWatched(program, args, { stdio: 'ignore' });
  });
  const exits = processes.map((member) => once(member, 'exit'));
  const stop = async () => {
    for (const member of processes) member.kill('SIGKILL');
    await Promise.all([...exits, ...members.map(({ link }) => link?.close())]);
    await rm(directory, { recursive: true });
  };

  try {
    const leader = await until(() => leaderOf(members), { what: 'etcd to elect a leader' });
    await separateLeader(processes[members.indexOf(leader)], processes);
    return { uri: leader.host, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** Nothing, until every member answers. */
async function leaderOf(members) {
  const ask = async ({ host }) =>
    (await fetch(`http://${host}/v3/maintenance/status`, { method: 'POST', body: '{}' })).json();
  const statuses = await Promise.all(members.map(ask)).catch(() => []);
  return members[statuses.findIndex(({ leader, header }) => leader && leader === header.member_id)];
}
