// The URI that an application gives to Mongoose works here.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { inspect } from 'node:util';
import { connect } from 'mongo-locked';
import mongoose from 'mongoose';
import { standalone } from '../../rig/index.mjs';
import { failureOf, inSeconds, PATIENT, reportsOf } from './support.mjs';

const server = await standalone({ auth: true, tls: true });
after(() => server.stop());

const as = (user, uri) => uri.replace(/\/\/.*@/, `//${user}@`);

/** Locks through `uri`, and has Mongoose find the lock through the same one. */
async function worksForBoth(uri) {
  const [locks, connection] = [await connect(uri, PATIENT), await mongoose.createConnection(uri).asPromise()];
  try {
    assert.equal(await locks.acquireLock('x', inSeconds(600), 'me'), true);
    assert.equal(await connection.collection('locks').countDocuments({ _id: 'x' }), 1);
  } finally {
    await Promise.all([locks.close(), connection.close()]);
  }
}

describe('URIs, with SCRAM and TLS under a private CA', { concurrency: 3 }, () => {
  for (const query of [
    'retryWrites=true&w=majority&appName=shop',
    'socketTimeoutMS=45000&timeoutMS=60000&compressors=zlib&family=4&autoSelectFamily=true&j=true',
    'authMechanism=DEFAULT&maxPoolSize=2&minPoolSize=1&readPreference=secondaryPreferred',
    'authMechanism=SCRAM-SHA-1&ssl=true&connectTimeoutMS=30000&maxIdleTimeMS=60000',
    'authMechanism=scram-sha-256&writeConcern=majority&heartbeatFrequencyMS=100',
    'authMechanism=default&minInternalBufferSize=1024&mongodbLogMaxDocumentLength=9',
    'tlsAllowInvalidCertificates=true&tlsAllowInvalidHostnames=true',
    'dbName=ignored_beside_a_path',
  ]) {
    test(query, () => worksForBoth(`${server.uri(undefined, query)}&`));
  }

  test('dbName is the database, and that of the user too', async () => {
    await server.client.db('named').command({ createUser: 'named', pwd: 'secret', roles: ['readWrite'] });
    const uri = as('named:secret', server.uri('', { dbName: 'named', authSource: undefined }));
    await worksForBoth(uri);
    await server.client.db('named').collection('locks').deleteMany({});
    await worksForBoth(uri.replace('/?', '?'));
  });

  test('a stray character before the URI is shown', async () => {
    for (const [uri, shown] of [
      [`"${server.uri()}"`, `'"'`],
      [`'${server.uri()}'`, `'\\''`],
      [`\ufeff${server.uri()}`, `'\\u{feff}'`],
    ]) {
      const { code, message } = await failureOf(connect(uri));
      assert.deepEqual([code, message.endsWith(shown)], ['INVALID_ARGUMENT', true], message);
    }
  });

  test('a # in the database is refused, unless it is escaped or an option names the database', async (t) => {
    const withPath = (path) => server.uri('app').replace('/app?', `/${path}?`);
    for (const uri of [
      withPath('app#prod'),
      `${server.uri('')}&dbName=app#prod`,
      `${server.uri('')}&appName=a#b&dbName=app`,
    ]) {
      await assert.rejects(connect(uri), {
        code: 'INVALID_ARGUMENT',
        message: /has a #.*option database.*%23/,
      });
    }
    const escaped = await connect(withPath('app%23prod'), PATIENT);
    const named = await connect(`${server.uri('')}&dbName=app#prod`, { ...PATIENT, database: 'app#prod' });
    t.after(() => Promise.all([escaped.close(), named.close()]));
    assert.equal(await named.withLock('x', () => escaped.tryAcquire('x')), null);
  });

  test('a client certificate', () =>
    worksForBoth(server.uri(undefined, { tlsCertificateKeyFile: server.tls.clientFile })));

  test('a percent-encoded password', async () => {
    const pwd = 'p@ss:/?#% é';
    await server.client.db('admin').command({ createUser: 'odd', pwd, roles: ['readWriteAnyDatabase'] });
    await worksForBoth(as(`odd:${encodeURIComponent(pwd)}`, server.uri()));
  });

  test('a private CA is trusted through NODE_EXTRA_CA_CERTS, and not otherwise', async () => {
    const input = server.uri(undefined, { tlsCAFile: undefined });
    const main = async ({ connect, input, report }) =>
      report(await (await connect(input, { timeout: '2m' })).getLockStatus('x'));
    const [trusted, untrusted] = await Promise.all([
      reportsOf(main, { input, env: { NODE_EXTRA_CA_CERTS: server.tls.caFile } }),
      failureOf(connect(input, { timeout: '5s' })),
    ]);
    assert.deepEqual(trusted, ['available']);
    assert.match(untrusted.message, /certificate/i);
  });

  test('an unsupported option is refused by name', async () => {
    await assert.rejects(connect(server.uri(undefined, 'tlsAllowInvalidHostnames=true')), {
      code: 'INVALID_ARGUMENT',
      message: /tlsAllowInvalidHostnames/,
    });
  });

  test('no error shows a password, even one in the wrong argument', async () => {
    const uri = as('root:hunter2', server.uri());
    const attempts = [
      connect(uri, PATIENT),
      connect({ uri }),
      connect(new URL(uri)),
      connect('memory://', uri),
    ];
    const errors = await Promise.all(attempts.map(failureOf));
    assert.deepEqual(
      errors.map(({ code }) => code),
      ['UNAUTHORIZED', ...Array(3).fill('INVALID_ARGUMENT')],
    );
    assert.doesNotMatch(inspect(errors), /hunter2/);
  });

  test('a user who may not create the index locks, with one warning', async () => {
    const admin = server.client.db('admin');
    const privileges = [
      { resource: { db: 'narrow', collection: 'locks' }, actions: ['find', 'insert', 'update'] },
    ];
    await admin.command({ createRole: 'narrow', privileges, roles: [] });
    await admin.command({ createUser: 'narrow', pwd: 'secret', roles: ['narrow'] });
    const main = async ({ connect, withLock, input, report }) => {
      process.on('warning', ({ name, message }) => report(`${name}: ${message}`));
      await connect(input, { timeout: '2m' });
      report(await withLock('x', () => 'ran'));
    };
    const input = as('narrow:secret', server.uri('narrow'));
    assert.match(
      (await reportsOf(main, { input, flags: ['--no-warnings'] })).join('\n'),
      /^MongoLockedWarning: .*index.*\nran$/,
    );
  });
});
