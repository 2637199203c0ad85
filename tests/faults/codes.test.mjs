// Which of the server's error codes pass, and which mean that it will never work.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { standalone } from '../rig/index.mjs';
import { failCommands, isWrite, LONG, scene } from './scene.mjs';

// The fewest rounds that the server allows, since a debug build is slow to hash a password.
const setParameter = { scramSHA256IterationCount: 5000 };
const server = await standalone({ auth: true, testCommands: true, setParameter });
after(() => server.stop());

const WRITES = ['findAndModify', 'update', 'insert'];
const ATLAS_ERROR = 8000;

/** Fails the next of `commands`, and gives a function that waits until that has happened. */
async function failOnce(t, stage, commands, errorCode) {
  const admin = server.client.db();
  const { count } = await admin.command({ configureFailPoint: 'failCommand', mode: 'off' });
  t.after(await failCommands(server, stage, { failCommands: commands, errorCode }, { times: 1 }));
  return () => admin.command({ waitForFailPoint: 'failCommand', timesEntered: count + 1, maxTimeMS: 30_000 });
}

// The server has one such failpoint, so all of these take turns.
describe('the code that Atlas also gives for passing faults', { timeout: 120_000 }, () => {
  test('is retried on an acquire', async (t) => {
    const stage = await scene(t, server);
    const untilFailed = await failOnce(t, stage, WRITES, ATLAS_ERROR);
    assert.equal(await stage.a.withLock('x', () => 'ran'), 'ran');
    await untilFailed();
  });

  test('rejects no waiter', async (t) => {
    const stage = await scene(t, server);
    const first = await stage.b.acquire('x', { ttl: LONG });
    const calls = Array.from({ length: 6 }, () =>
      stage.a.withLock('x', { wait: 'forever' }, () => 'ran').catch((error) => error.code),
    );
    await stage.link.duplicateNext('find');
    const untilFailed = await failOnce(t, stage, WRITES, ATLAS_ERROR);
    await untilFailed();
    await first.release();
    assert.deepEqual(await Promise.all(calls), Array(6).fill('ran'));
  });

  test('is retried on a release', async (t) => {
    const stage = await scene(t, server);
    const lease = await stage.a.acquire('x', { ttl: LONG });
    const untilFailed = await failOnce(t, stage, WRITES, ATLAS_ERROR);
    await lease.release();
    await untilFailed();
    assert.deepEqual(await stage.leases('x'), []);
  });
});

describe('a log-in is tried again', { timeout: 120_000 }, () => {
  for (const code of [202, 402, 407, 433, 462, 11601]) {
    test(`after code ${code}, which says nothing about the password`, async (t) => {
      const database = `login_${code}`;
      const untilFailed = await failOnce(t, { database }, ['saslContinue'], code);
      const locks = await connect(server.uri(database, { appName: database }), { timeout: '1 min' });
      t.after(() => locks.close());
      await untilFailed();
      assert.equal(await locks.withLock('x', () => 'ran'), 'ran');
    });
  }
});

describe('a look-alike server is incompatible at once', { timeout: 120_000 }, () => {
  for (const errorCode of [238, 17276, 40324]) {
    test(`when every write fails with code ${errorCode}`, async (t) => {
      const stage = await scene(t, server, { timeout: '5s' });
      t.after(await failCommands(server, stage, { failCommands: WRITES, errorCode }));
      await assert.rejects(stage.a.withLock('x', assert.fail), { code: 'INCOMPATIBLE' });
      const writes = stage.link.commands.filter(isWrite).length;
      assert.ok(writes <= 4, `${writes} writes`);
    });
  }
});
