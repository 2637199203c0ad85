// Places that cannot keep the guarantees: `connect`, `run` and `doctor` all refuse them, and say why.

import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { connect } from 'mongo-locked';
import { replicaSet, skewedServerClock, standalone } from '../rig/index.mjs';
import { commandLine } from './cli.mjs';
import { assertAccepted, assertRefused, leastUser } from './places.mjs';

const [set, server] = await Promise.all([replicaSet({ auth: true }), standalone()]);
after(() => Promise.all([set.stop(), server.stop()]));

describe('places', { concurrency: 3 }, () => {
  for (const [kind, options, cause] of [
    ['capped', { capped: true, size: 4096 }, /it is capped/],
    ['view', { viewOn: 'other', pipeline: [] }, /it is a view/],
    ['timeseries', { timeseries: { timeField: 'at' } }, /it is a timeseries/],
  ]) {
    it(`refuses a ${kind} collection, for a user with the least privileges too`, async (t) => {
      await set.client.db(kind).createCollection('locks', options);
      await assertRefused(t, set.uri(kind), cause);
      await assertRefused(t, await leastUser(set, kind), cause);
    });
  }

  it('accepts an ordinary collection from a user with the least privileges', async (t) => {
    const uri = await leastUser(set, 'ordinary');
    // The first time it does not exist yet.
    for (let time = 0; time < 2; time++) await assertAccepted(t, uri);
  });

  it('refuses the databases that a replica set keeps for itself', async (t) => {
    await assertRefused(t, set.uri('local'), /"local" is not replicated/);
    await assertRefused(t, set.uri('config'), /"config" belongs to MongoDB/);
    assert.deepEqual(await set.client.db('local').listCollections({ name: 'locks' }).toArray(), []);
  });

  it('refuses a database that differs from another only in case', async (t) => {
    await assertAccepted(t, set.uri('shop'));
    await assertRefused(t, set.uri('Shop'), /"shop" differs only in case/);
  });

  it('refuses a collation that only a clustered index shows', async (t) => {
    const { versionArray } = await server.client.db().command({ buildInfo: 1 });
    // Before 6.0 there are no clustered collections, and the index on _id shows it.
    const clustered = versionArray[0] >= 6 && {
      clusteredIndex: { key: { _id: 1 }, unique: true, name: 'named' },
    };
    await server.client
      .db('clustered')
      .createCollection('locks', { ...clustered, collation: { locale: 'en' } });
    await assertRefused(t, server.uri('clustered'), /default collation/);
  });

  it('accepts the system databases in which locks are safe', async (t) => {
    for (const uri of [set.uri('admin'), server.uri('local')]) await assertAccepted(t, uri);
  });

  it('refuses a secondary and a clock beyond the margin, and lets an operator look', async (t) => {
    const skewed = await replicaSet({ members: 2 });
    t.after(() => skewed.stop());
    const primary = await skewed.primary();
    const secondary = skewed.members.find((member) => member !== primary);
    await assertAccepted(t, skewed.uri('app'));

    const direct = `mongodb://${secondary.host}/app?directConnection=true`;
    await assertRefused(t, direct, /not its primary.*directConnection/, { code: 'UNAVAILABLE', timeout: 3 });
    assert.equal((await commandLine(t, direct)('status', 'job')).code, 0);

    await secondary.kill();
    await secondary.start(await skewedServerClock(60));
    await skewed.healthy();
    await assertRefused(t, skewed.uri('app'), new RegExp(`${secondary.host} is \\S+ ahead of .*NTP`));
    assert.equal((await commandLine(t, skewed.uri('app'))('status', 'job')).code, 0);
  });

  it('refuses a name with a character that nobody meant, wherever it is given', async (t) => {
    const cli = commandLine(t, server.uri('typed'));
    for (const [name, shown] of [
      ['app\r', '"app\\r"'],
      ['app\n', '"app\\n"'],
      ['\tapp', '"\\tapp"'],
      ['app ', '"app "'],
      ['\ufeffapp', '"\\u{feff}app"'],
      ['app\u00a0', '"app\\u{a0}"'],
      ['a\u200bpp', '"a\\u{200b}pp"'],
      ['“app”', '"“app”"'],
      ["'app'", `"'app'"`],
    ]) {
      const shows = ({ code, message }) => code === 'INVALID_ARGUMENT' && message.includes(shown);
      await assert.rejects(connect(server.uri(encodeURIComponent(name))), shows);
      await assert.rejects(connect(server.uri('', { dbName: name })), shows);
      for (const option of ['database', 'collection']) {
        await assert.rejects(connect(server.uri('typed'), { [option]: name }), shows);
        const { code, stderr } = await cli('run', 'job', `--${option}`, name, '--', 'true');
        assert.deepEqual([code, stderr.includes(shown)], [64, true], stderr);
      }
    }
    await assert.rejects(connect(server.uri('app\r')), { code: 'INVALID_ARGUMENT', message: /"app\\r"/ });
    const { databases } = await server.client
      .db()
      .admin()
      .listDatabases({ filter: { name: /pp|typed/ } });
    assert.deepEqual(databases, []);
  });

  it('refuses a URI that the drivers would read differently, until an option settles it', async (t) => {
    for (const [uri, cause, settled] of [
      [server.uri('shop#prod'), /has a #.*--database/, ['--database', 'shop']],
      [
        server.uri('shop', 'tlsInsecure=false'),
        /tlsInsecure=false is ambiguous/,
        ['--uri', server.uri('shop', 'tlsInsecure=false&tls=false')],
      ],
    ]) {
      const cli = commandLine(t, uri);
      for (const command of [['run', 'job', '--', 'echo', 'ran'], ['status', 'job'], ['doctor']]) {
        const { code, stdout, stderr } = await cli(...command);
        assert.deepEqual([code, stdout], [64, ''], stderr);
        assert.match(stderr, cause);
      }
      assert.equal((await cli('run', 'job', ...settled, '--', 'echo', 'ran')).stdout, 'ran\n');
    }
  });

  it('accepts names in any script', async () => {
    const locks = await connect(server.uri('दुकान'), { collection: "订单 o'clock" });
    assert.equal(await locks.withLock('x', () => 'ran'), 'ran');
    await locks.close();
  });
});
