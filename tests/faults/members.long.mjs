// A replica set that no longer has any member which its clients knew when they connected.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { proxy, replicaSet, until } from '../rig/index.mjs';
import { formatUri } from '../rig/uri.mjs';
import { connectPatiently, isWrite, survive, TTL } from './scene.mjs';

const FAULTS = {
  async 'one slow reply'(link) {
    const write = await link.holdNext(isWrite);
    await pause(1300);
    await write.land();
  },
  'a whole pool of dead sockets': (link) => link.strand(),
};

/** A set refuses these commands until its last change has reached its members. */
const insist = (attempt, what) =>
  until(() => attempt().catch(() => false), { timeout: 60_000, interval: 200, what });

function reconfigure({ client }, change) {
  return insist(async () => {
    const { config } = await client.db().command({ replSetGetConfig: 1 });
    const members = change(config.members);
    return client.db().command({ replSetReconfig: { ...config, version: config.version + 1, members } });
  }, 'a new configuration');
}

test('after every member is replaced', { concurrency: true, timeout: 240_000 }, async (t) => {
  const set = await replicaSet({ members: 2 });
  const clients = [];
  t.after(async () => {
    await Promise.all(clients.map(({ locks }) => locks.close()));
    await Promise.all(clients.map(({ link }) => link.stop()));
    await set.stop();
  });
  const old = await set.primary();
  const heir = set.members.find((member) => member !== old);
  const withHeir = (fields) => (members) =>
    members.map((m) => (m.host === heir.host ? { ...m, ...fields } : m));

  // No client hears of a hidden member.
  await reconfigure(old, withHeir({ hidden: true, priority: 0 }));
  for (const fault of Object.keys(FAULTS)) {
    const link = await proxy(set);
    const uri = formatUri({ ...set, hosts: [link.hosts[set.members.indexOf(old)]] });
    clients.push({ fault, link, locks: await connectPatiently(uri) });
  }
  const allLock = () => Promise.all(clients.map(({ locks }) => locks.withLock('x', () => {})));
  await allLock();

  await reconfigure(old, withHeir({ hidden: false, priority: 1 }));
  await insist(() => heir.client.db().command({ replSetStepUp: 1 }), 'the election of the new member');
  await until(async () => (await set.primary()) === heir);
  await allLock();
  await reconfigure(heir, (members) => members.filter(({ host }) => host === heir.host));
  await old.kill();
  await allLock();

  await Promise.all(
    clients.map(({ fault, link, locks }) =>
      t.test(`${fault} costs no call and no lease`, async () => {
        const lease = await locks.acquire('held', { ttl: TTL * 2 });
        const [, outcome] = await Promise.all([FAULTS[fault](link), locks.withLock('during', () => 'ran')]);
        assert.equal(outcome, 'ran');
        assert.ok(await survive(lease, TTL * 2));
        assert.equal(await locks.withLock('after', () => 'ran'), 'ran');
      }),
    ),
  );
});
