// Deadlocks among real processes, in every language.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, describe, test } from 'node:test';
import { connect, outside } from 'mongo-locked';
import { commandLine } from '../cli/cli.mjs';
import { replicaSet, standalone, until } from '../rig/index.mjs';
import { startWorkers } from '../workers/index.mjs';

const servers = { standalone: await standalone(), 'replica set': await replicaSet() };

async function clientOf(t, uri, options) {
  const locks = await connect(uri, options);
  t.after(() => locks.close());
  return locks;
}

const outcomeOf = (call) =>
  call.then(
    () => 'ran',
    (error) => error.code,
  );

describe('a deadlock', { concurrency: 4, timeout: 120_000 }, () => {
  after(() => Promise.all(Object.values(servers).map((server) => server.stop())));
  const freshUri = (topology = 'standalone') => servers[topology].uri(`test_${randomUUID().slice(0, 8)}`);

  for (const topology of Object.keys(servers)) {
    test(`${topology}: of Node, Rust and the shell fails the call that closes the cycle`, async (t) => {
      const uri = freshUri(topology);
      const [cli, [node, rust]] = [commandLine(t, uri), await startWorkers(t, uri, ['Node', 'Rust'])];
      const shell = cli.shell(
        `CLI run c --holder shell -- sh -c "read line; CLI run a --wait forever -- true"`,
      );
      const calls = [
        node.call('nest', { name: 'a', inner: 'b' }),
        rust.call('nest', { name: 'b', inner: 'c' }),
      ];
      for (const [name, awaited] of ['ab', 'bc']) {
        await until(async () => (await cli('status', name)).stdout.includes(`is waiting for ${awaited}.`));
      }

      shell.closeStdin();
      const { code, stderr } = await shell.result();
      assert.equal(code, 71);
      assert.match(
        stderr,
        /holds "a" and waits for "b"; .* holds "b" and waits for "c"; "shell" holds "c" and waits for "a"/,
      );
      await Promise.all(calls);
    });
  }

  for (const language of ['Node', 'Rust']) {
    test(`of two ${language} processes fails one of them`, async (t) => {
      const [one, other] = await startWorkers(t, freshUri(), [language, language]);
      const calls = [
        one.call('nest', { name: 'a', inner: 'b' }),
        other.call('nest', { name: 'b', inner: 'a' }),
      ];
      assert.deepEqual((await Promise.all(calls.map(outcomeOf))).sort(), ['DEADLOCK', 'ran']);
    });
  }

  test('of a run under a run of the same lock fails the inner one', async (t) => {
    const cli = commandLine(t, freshUri());
    const { code, stderr } = await cli.shell('CLI run a -- CLI run a --wait forever -- echo ran').result();
    assert.equal(code, 71);
    assert.match(stderr, /holds "a" and waits for "a".*env -u MONGO_LOCKED_INSIDE/);
  });

  test('of a body with itself through a second client fails the inner call, whatever the prefixes', async (t) => {
    const uri = freshUri();
    const [plain, prefixed] = await Promise.all([clientOf(t, uri), clientOf(t, uri, { prefix: 'eu:' })]);
    const calls = [
      plain.withLock('eu:a', () => prefixed.withLock('a', assert.fail)),
      prefixed.withLock('b', () => plain.withLock('eu:b', assert.fail)),
    ];
    assert.deepEqual(await Promise.all(calls.map(outcomeOf)), ['DEADLOCK', 'DEADLOCK']);
  });

  test('is not made by a call that says it is outside, or by a lock of the same name elsewhere', async (t) => {
    const uri = freshUri();
    const [one, other, elsewhere] = await Promise.all(
      [uri, uri, freshUri()].map((place) => clientOf(t, place)),
    );
    const options = { wait: '4s' };
    await elsewhere.acquire('a');
    const outcomes = await one.withLock('a', () => {
      const calls = [
        outside(() => other.withLock('a', options, assert.fail)),
        other.withLock('a', { ...options, reentrant: 'wait' }, assert.fail),
        elsewhere.withLock('a', options, assert.fail),
      ];
      return Promise.all(calls.map(outcomeOf));
    });
    assert.deepEqual(outcomes, ['BUSY', 'BUSY', 'BUSY']);
  });

  test('leaves no trace in a lease whose body has caught it', async (t) => {
    const uri = freshUri();
    const [one, other] = await Promise.all([clientOf(t, uri), clientOf(t, uri)]);
    await one.withLock('a', async () => {
      await assert.rejects(other.withLock('a', assert.fail), { code: 'DEADLOCK', lock: 'a' });
      await until(async () => {
        const { holders, waiters } = await one.inspect('a');
        return holders[0].waitingFor.length + waiters.length === 0;
      });
    });
  });
});
