// What three guides claim, tried on their own code in several processes.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { MongoClient } from 'mongodb';
import { replicaSet, until } from '../rig/index.mjs';
import { PROCESSES, start } from './guide.mjs';

const server = await replicaSet();

const linesOf = (children) => children.flatMap(({ events }) => events.map(({ text }) => text)).sort();

describe('the guides', () => {
  after(() => server.stop());

  /** Boots replicas whose first migration cannot end until `unblock` is called. */
  async function bootBlocked(t, database) {
    const uri = server.uri(database);
    const [client, locks] = [new MongoClient(uri), await connect(uri)];
    t.after(() => Promise.all([client.close(), locks.close()]));
    const users = client.db().collection('users');
    await users.insertOne({ _id: 'ann' });
    const session = client.startSession();
    session.startTransaction();
    await users.updateOne({ _id: 'ann' }, { $set: { isBlocking: true } }, { session });

    const boot = () => start(t, 'migrate-at-boot', { env: { MONGO_LOCKED_URI: uri } });
    const replicas = boot();
    const holder = await until(async () => {
      const { holders, waiters } = await locks.inspect('migration:default-plan');
      return waiters.length === PROCESSES - 1 && holders[0];
    });
    return { boot, holder, locks, replicas, unblock: () => session.abortTransaction(), users };
  }

  async function outputOf(children) {
    for (const child of children) assert.equal((await child.exit()).code, 0);
    return linesOf(children);
  }

  const MIGRATED = ['migrated default-plan', 'migrated index-plan'];
  const serving = (count) => Array(count).fill('serving');

  test('each migration runs once, and nobody serves before it has ended', async (t) => {
    const { boot, replicas, unblock, users } = await bootBlocked(t, 'migrate');
    assert.deepEqual(linesOf(replicas), []);
    await unblock();
    assert.deepEqual(await outputOf(replicas), [...MIGRATED, ...serving(PROCESSES)]);
    assert.deepEqual(await users.findOne(), { _id: 'ann', plan: 'free' });
    assert.deepEqual(await outputOf(boot()), serving(PROCESSES));
  });

  test('another replica migrates when the first is killed', async (t) => {
    const { holder, locks, replicas, unblock } = await bootBlocked(t, 'crash');
    const doomed = replicas.find(({ pid }) => holder.holder.endsWith(`:${pid}`));
    await doomed.kill();
    // This stands in for the 30 s until the lease would expire.
    await locks.revoke('migration:default-plan', { token: holder.token, now: true });
    await unblock();
    const survivors = replicas.filter((replica) => replica !== doomed);
    assert.deepEqual(await outputOf(survivors), [...MIGRATED, ...serving(PROCESSES - 1)]);
  });

  test('a shutdown serves the requests that had been accepted and had no lock yet', async (t) => {
    const more = `server.on('listening', () => console.log(JSON.stringify(server.address())));
      server.on('request', () => console.log('{"accepted": true}'));`;
    const [child] = start(t, 'shut-down', {
      env: { MONGO_LOCKED_URI: server.uri('shutdown'), PORT: '0' },
      more,
      processes: 1,
    });
    const { port } = await child.next((event) => event.port);
    const requests = Array.from({ length: 20 }, () =>
      request({ host: '127.0.0.1', port, method: 'POST', agent: false }),
    );
    for (const [order, one] of requests.entries()) one.write(String(order));
    await until(() => child.events.filter((event) => event.accepted).length === 20);
    child.process.kill('SIGTERM');
    await until(() =>
      fetch(`http://127.0.0.1:${port}`).then(
        () => false,
        () => true,
      ),
    );
    const responses = await Promise.all(requests.map((one) => once(one.end(), 'response')));
    assert.deepEqual(
      responses.map(([response]) => response.resume().statusCode),
      Array(20).fill(200),
    );
    assert.equal((await child.exit()).code, 0);
  });

  test('a webhook is handled once, however many copies reach however many servers', async (t) => {
    const env = { MONGO_LOCKED_URI: server.uri('webhook'), PORT: '0' };
    const servers = start(t, 'handle-a-webhook-once', { env });
    const ports = await Promise.all(
      servers.map(async (child) => (await child.next()).text.match(/port: (\d+)/)[1]),
    );
    async function deliver(port, event) {
      const response = await fetch(`http://127.0.0.1:${port}`, {
        method: 'POST',
        body: JSON.stringify(event),
      });
      await response.arrayBuffer();
      return response.status;
    }
    const ids = ['a', 'b', 'c'];
    const deliverAll = () =>
      Promise.all(ids.flatMap((id) => [...ports, ...ports].map((port) => deliver(port, { id }))));

    const statuses = await deliverAll();
    assert.ok(
      statuses.every((status) => status === 200 || status === 409),
      `${statuses}`,
    );
    assert.deepEqual(new Set(await deliverAll()), new Set([200]));
    assert.equal(await deliver(ports[0], {}), 400);

    for (const child of servers) child.process.kill('SIGTERM');
    const handled = (await outputOf(servers)).filter((line) => line.startsWith('handled'));
    assert.deepEqual(handled, ['handled a', 'handled b', 'handled c']);
  });

  test('a token is refreshed once for many 401s, and before it expires', async (t) => {
    const CALLS = 10;
    const api = { logins: 0, valid: undefined, lifetime: 3600, refused: [] };
    const provider = createServer((request, response) => {
      if (request.url === '/token') {
        api.valid = `secret-${++api.logins}`;
        return response.end(JSON.stringify({ access_token: api.valid, expires_in: api.lifetime }));
      }
      if (request.headers.authorization !== `Bearer ${api.valid}`) return api.refused.push(response);
      // Each 401 but the first comes after the refresh, when a careless forget would drop the new value.
      api.refused.pop()?.writeHead(401).end();
      response.end();
    }).listen(0, '127.0.0.1');
    t.after(() => provider.close().closeAllConnections());
    await once(provider, 'listening');

    const uri = server.uri('token');
    const clients = start(t, 'share-a-token', {
      env: { MONGO_LOCKED_URI: uri, API_URL: `http://127.0.0.1:${provider.address().port}` },
      more: `for await (const _ of process.stdin) {
        const responses = await Promise.all(Array.from({ length: ${CALLS} }, () => callApi('/orders')));
        console.log(JSON.stringify({ statuses: responses.map(({ status }) => status) }));
      }`,
    });
    async function allSucceed() {
      for (const client of clients) client.send('go');
      for (const client of clients) assert.deepEqual((await client.next()).statuses, Array(CALLS).fill(200));
    }

    await allSucceed();
    assert.equal(api.logins, 1);

    Object.assign(api, { valid: undefined, lifetime: 1000 });
    const calls = allSucceed();
    await until(() => api.refused.length === PROCESSES * CALLS);
    api.refused.pop().writeHead(401).end();
    await calls;
    assert.equal(api.logins, 2);

    const locks = await connect(uri);
    t.after(() => locks.close());
    const { last } = await locks.inspect('api-login');
    assert.equal(last.until - last.startedAt, 900_000);
  });
});
