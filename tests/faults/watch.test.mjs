// What watchers cost, what they need, and how they and candidates get through an outage.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { replicaSet, until } from '../rig/index.mjs';
import { isWrite, LONG, scene } from './scene.mjs';

const set = await replicaSet({ auth: true });
after(() => set.stop());

/** Keeps the latest holders' labels in `seen`, until the client closes. */
function follow(locks, name) {
  const watcher = {};
  watcher.ended = (async () => {
    for await (const { holders } of locks.watch(name))
      watcher.seen = holders.map(({ holder }) => holder).join();
  })();
  return watcher;
}

const allSee = (watchers, holder) => until(() => watchers.every(({ seen }) => seen === holder));
const isStream = ({ body }) => body.pipeline?.[0].$changeStream !== undefined;

describe('watchers', { concurrency: true }, () => {
  test('share one stream, hear of a change through it, and are not woken by renewals', async (t) => {
    const { a, b, link, documents } = await scene(t, set);
    const names = Array.from({ length: 50 }, (_, index) => `$lock ${index}`);
    const watchers = names.flatMap((name) => [follow(a, name), follow(a, name)]);
    const [first] = await Promise.all(names.map((name) => b.acquire(name, { ttl: LONG })));
    await allSee(watchers, 'b');
    const waiter = b.acquire(names[0], { holder: 'next', ttl: LONG });

    // Over three of the waiter's renewals, once the stream covers every name.
    const renewedAt = async () => +(await documents.findOne({ _id: names[0] })).writtenAt;
    const commands = [];
    await until(
      async () => {
        commands.push(...link.takeCommands());
        const since = await renewedAt();
        await until(async () => (await renewedAt()) > since + 2000);
        return link.commands.every(({ name }) => ['getMore', 'hello', 'isMaster'].includes(name));
      },
      { timeout: 60_000, what: 'a quiet watch' },
    );
    assert.ok(commands.filter(isStream).length <= 3 && !commands.some(isWrite));

    await first.release();
    await allSee(watchers.slice(0, 2), 'next');
    await (await waiter).release();
    await allSee(watchers.slice(0, 2), '');
  });

  test('see a holder go with its collection', async (t) => {
    const { a, b, link, documents } = await scene(t, set);
    const watcher = follow(a, 'x');
    await until(() => link.commands.filter(({ name }) => name === 'getMore').length >= 2);
    await b.acquire('x', { ttl: LONG });
    await allSee([watcher], 'b');
    await documents.drop();
    await allSee([watcher], '');
  });

  test('need only find, and then share a poll', async (t) => {
    const { b, link, database } = await scene(t, set);
    const privileges = [{ resource: { db: database, collection: 'locks' }, actions: ['find'] }];
    await set.client.db().command({ createRole: database, privileges, roles: [] });
    await set.client.db().command({ createUser: database, pwd: 'secret', roles: [database] });
    const uri = new URL(link.uri(database));
    [uri.username, uri.password] = [database, 'secret'];
    const reader = await connect(uri.href, { timeout: '2m', createIndexes: false });
    t.after(() => reader.close());

    const watchers = ['x', 'y', 'z'].map((name) => follow(reader, name));
    await allSee(watchers, '');
    link.takeCommands();
    const polls = () => link.commands.filter(({ name }) => name === 'find');
    await until(() => polls().some(({ body }) => body.filter._id.$in.length === 3));
    const lease = await b.acquire('y');
    await allSee([watchers[1]], 'b');
    await lease.release();
    await allSee(watchers, '');
  });

  test('and candidates ride out an outage', async (t) => {
    const { a, b, link } = await scene(t, set, { timeout: '1s' });
    const [watcher, errors] = [follow(a, 'x'), []];
    await allSee([watcher], '');
    link.cut();
    const election = a.elect('y', { onError: ({ code }) => errors.push(code) }, ({ signal }) =>
      until(() => signal.aborted, { timeout: 120_000 }),
    );
    await b.acquire('x');
    await until(() => errors.length > 0);
    link.heal();
    await allSee([watcher], 'b');
    await until(() => election.isLeader);
    await a.close();
    await watcher.ended;
    assert.deepEqual(errors, ['UNAVAILABLE']);
  });
});
