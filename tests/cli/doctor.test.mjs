import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { proxy, replicaSet } from '../rig/index.mjs';
import { listen } from '../rig/loopback.mjs';
import { Relay } from '../rig/relay.mjs';
import { rewriteReply } from '../rig/wire.mjs';
import { commandLine } from './cli.mjs';

/** The exit code, and for each check its first finding as one line. */
async function examine(t, uri, ...args) {
  const { code, stdout } = await commandLine(t, uri)('doctor', '--json', ...args);
  const { findings } = JSON.parse(stdout);
  for (const { verdict, fix } of findings) assert.equal(fix === null, verdict === 'ok');
  const lines = findings.map(({ check, verdict, detail, fix }) => [check, `${verdict}: ${detail}; ${fix}`]);
  return { code, findings, ...Object.fromEntries(lines.reverse()) };
}

/** Another address for the same server, at which its `hello` says something else. */
async function impostor(t, deployment, overrides) {
  const change = (reply) => (reply.localTime ? { ...reply, ...overrides(reply) } : reply);
  const listener = await listen((socket) => {
    const relay = new Relay(socket, deployment.hosts[0], {
      onRequest: (message) => relay.toServer(message),
      onReply: (message) => relay.toClient(rewriteReply(message, change)),
    });
  });
  t.after(() => listener.close());
  return listener;
}

const set = await replicaSet({ auth: true });
after(() => set.stop());

describe('doctor', { concurrency: 4 }, () => {
  const signedIn = (database, user) => set.uri(database).replace(/\/\/.*@/, `//${user}`);

  async function userWith(name, actions) {
    const privileges = [{ resource: { db: name, collection: 'locks' }, actions }];
    await set.client.db().command({ createRole: name, privileges, roles: [] });
    await set.client.db().command({ createUser: name, pwd: 'hunter2', roles: [name] });
    return signedIn(name, `${name}:hunter2@`);
  }

  it('passes a healthy place, and never shows the password', async (t) => {
    const cli = commandLine(t, set.uri('healthy'));
    await cli('run', 'job', '--', 'true');
    const { code, stdout } = await cli('doctor');
    assert.equal(code, 0);
    const checks = 'connection version topology privileges collection collation indexes waiting clocks';
    assert.equal(stdout.match(/(?<=^ok {4})\w+/gm).join(' '), checks);
    assert.match(stdout, /MongoDB \d+\.\d+.*replica set "rs".*push/s);
    const everything = stdout + (await cli('status', 'job')).stdout + (await cli('list')).stderr;
    assert.equal(everything.split(`healthy.locks on ${set.hosts[0]}`).length, 4);
    assert.ok(!everything.includes(set.credentials.password));
  });

  it('has a user with only `find` see jobs and metrics, and not pause', async (t) => {
    await commandLine(t, set.uri('watcher'))('run', 'job', '--every', '1h', '--', 'true');
    const cli = commandLine(t, await userWith('watcher', ['find']));
    assert.match((await cli('jobs')).stdout, /^job +ok /m);
    assert.match((await cli('metrics')).stdout, /job_state\{name="job",state="ok"\} 1/);
    assert.equal((await cli('pause', 'job')).code, 77);
  });

  it('creates nothing', async (t) => {
    assert.match((await examine(t, set.uri('empty'))).collection, /^warn: it does not exist/);
    assert.deepEqual(await set.client.db('empty').listCollections().toArray(), []);
  });

  it('reports every fault of a collection that cannot be locked on', async (t) => {
    const options = { collation: { locale: 'en', strength: 2 }, capped: true, size: 4096 };
    const locks = await set.client.db('unfit').createCollection('locks', options);
    await locks.createIndex({ key: 1 }, { unique: true });
    const { code, collection, collation, indexes } = await examine(t, set.uri('unfit'));
    assert.equal(code, 76);
    assert.match(collection, /^fail: it is capped/);
    assert.match(collation, /^fail: .*default collation.*; use a collection without one/);
    assert.match(indexes, /^fail: .*unique index "key_1"/);
    assert.equal((await commandLine(t, set.uri('unfit'))('run', 'job', '--', 'true')).code, 76);
  });

  it('gives a command that creates the missing index', async (t) => {
    await set.client.db('bare').createCollection('locks');
    const { findings } = await examine(t, set.uri('bare'));
    const db = { getSiblingDB: (name) => ({ getCollection: (c) => set.client.db(name).collection(c) }) };
    await new Function('db', `return ${findings.find(({ check }) => check === 'indexes').fix}`)(db);
    assert.match((await examine(t, set.uri('bare'))).indexes, /^ok/);
  });

  it('warns a user who has the least that locks need', async (t) => {
    const uri = await userWith('least', ['find', 'insert', 'update']);
    const { code, privileges, indexes, waiting } = await examine(t, uri);
    assert.equal(code, 0);
    assert.match(privileges, /^warn: .*lacks changeStream, createIndex, listIndexes/);
    assert.match(indexes, /^warn: not checked/);
    assert.match(waiting, /^warn: poll.*changeStream/);
    assert.match((await examine(t, uri, '--collection', 'other')).privileges, /^fail: .*lacks find/);
    const { stdout, stderr } = await commandLine(t, uri)('run', 'job', '--', 'echo', 'ran');
    assert.equal(stdout, 'ran\n');
    assert.match(stderr, /warning: could not create the TTL index/);
  });

  it('fails a user who can only look', async (t) => {
    const uri = await userWith('reader', ['find']);
    const { code, privileges } = await examine(t, uri);
    assert.equal(code, 77);
    assert.match(privileges, /^fail: .*lacks insert, update.*; grant those on reader.locks/);
    const cli = commandLine(t, uri);
    const results = [cli('list'), cli('status', 'job'), cli('run', 'job', '--', 'true')];
    assert.deepEqual(
      (await Promise.all(results)).map((result) => result.code),
      [0, 0, 77],
    );
  });

  it('fails a wrong password, and a missing one', async (t) => {
    const wrong = await examine(t, signedIn('app', 'root:hunter2@'));
    assert.equal(wrong.code, 77);
    assert.match(wrong.connection, /^fail: MongoDB refused the credentials.*authSource/);
    assert.doesNotMatch(wrong.connection, /hunter2/);
    const missing = await examine(t, signedIn('app', '').replace('&authSource=admin', ''));
    assert.match(missing.privileges, /^fail: the server needs credentials/);
  });

  it('fails a server that is out of reach', async (t) => {
    const link = await proxy(set);
    t.after(() => link.stop());
    link.cut();
    const { code, connection } = await examine(t, link.uri(), '--timeout', 1);
    assert.equal(code, 69);
    assert.match(connection, /^fail: MongoDB is unavailable/);
  });

  it('measures each member’s clock against the margin', async (t) => {
    let [skew, hosts] = [0, []];
    const primary = await impostor(t, set, () => ({ hosts }));
    const secondary = await impostor(t, set, ({ localTime }) => ({
      localTime: new Date(localTime.getTime() + skew),
      isWritablePrimary: false,
      secondary: true,
    }));
    hosts = [primary.host, secondary.host];
    const through = ({ host }) =>
      set.uri('app', { replicaSet: undefined, directConnection: true }).replace(set.hosts[0], host);

    assert.match((await examine(t, through(primary))).clocks, /^ok: 2 servers agree/);
    skew = 3000;
    const ahead = await examine(t, through(primary));
    assert.equal(ahead.code, 76);
    assert.match(ahead.clocks, new RegExp(`^fail: ${secondary.host} is \\S+ ahead of ${primary.host}`));
    skew = -60_000;
    const failed = await examine(t, through(primary));
    assert.equal(failed.code, 76);
    assert.match(failed.clocks, new RegExp(`^fail: ${primary.host} is \\S+ ahead .*NTP`));

    assert.match((await examine(t, through(secondary))).topology, /^fail: .*not its primary/);
    await secondary.close();
    assert.match(
      (await examine(t, through(primary))).clocks,
      new RegExp(`^warn: ${secondary.host} was not checked`),
    );
  });
});
