// Runs each example, with its Node and Rust versions in contention.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { replicaSet, spawnChild, until } from '../tests/rig/index.mjs';
import { mixed, rustProgram } from '../tests/workers/index.mjs';

const SUCCESS = { code: 0, signal: null };
const server = await replicaSet();

/** Each example has a database named after it. */
function start(t, example, language, args = [], options = {}) {
  const script = fileURLToPath(new URL(`node/${example}.mjs`, import.meta.url));
  const [program, ...rest] = language === 'Rust' ? [rustProgram(example)] : [process.execPath, script];
  const env = { MONGO_LOCKED_URI: server.uri(example) };
  const child = spawnChild(program, [...rest, ...args], { env, ...options });
  t.after(() => child.kill());
  return child;
}

const lines = (child) => child.events.map((event) => event?.text ?? String(event));

describe('examples', { concurrency: true }, () => {
  after(() => server.stop());

  test('the three functions, and an exit by itself', async (t) => {
    const child = start(t, 'three-functions', 'Node');
    assert.deepEqual(await child.exit(), SUCCESS);
    assert.deepEqual(lines(child), ['available', 'true', `locked by ${child.pid}`, 'true']);
  });

  test('a job runs once per tick', async (t) => {
    const pods = mixed(4).map((language) => start(t, 'scheduled-job', language));
    const ticks = () =>
      pods.flatMap(lines).map((line) => Number(line.match(/^sent the report for (\d+)$/)[1]));
    await until(() => ticks().length >= 4, { timeout: 60_000 });
    assert.equal(new Set(ticks()).size, ticks().length);
    assert.ok(ticks().every((tick) => tick % 2 === 0));
  });

  test('a cache is filled once', async (t) => {
    const pods = mixed(4).map((language) => start(t, 'cache-fill', language));
    for (const pod of pods) assert.deepEqual(await pod.exit(), SUCCESS);
    assert.deepEqual(pods.flatMap(lines).sort(), [...Array(4).fill('100 callers got 42'), 'computing']);
  });

  test('opposite transfers all land, and an overdraft changes nothing', async (t) => {
    const transfers = mixed(2).flatMap((language) => [
      start(t, 'transfer', language, ['a', 'b', '30']),
      start(t, 'transfer', language, ['b', 'a', '5']),
    ]);
    for (const transfer of transfers) assert.deepEqual(await transfer.exit(), SUCCESS);
    for (const language of mixed(2)) {
      const overdraft = start(t, 'transfer', language, ['a', 'b', '51'], { stderr: 'ignore' });
      assert.equal((await overdraft.exit()).code, 1);
    }
    const accounts = await server.client.db('transfer').collection('accounts').find().sort('_id').toArray();
    assert.deepEqual(
      accounts.map(({ _id, balance, _fence }) => [_id, balance, `@account:${_id}` in _fence]),
      [
        ['a', 50, true],
        ['b', 150, true],
      ],
    );
  });

  test('a leader hands over when stopped, and is replaced when killed', async (t) => {
    const locks = server.client.db('leader').collection('locks');
    const queue = async () => (await locks.findOne())?.leases.map(({ pid }) => pid) ?? [];
    const pods = [];
    for (const language of mixed(6)) {
      const pod = start(t, 'leader', language);
      pods.push(pod);
      await until(async () => (await queue()).includes(pod.pid));
    }

    for (const waiter of pods.splice(4)) {
      assert.deepEqual(await waiter.kill('SIGINT'), SUCCESS);
      assert.deepEqual(lines(waiter), []);
    }
    for (const leader of pods.splice(0, 2)) {
      await leader.next();
      assert.deepEqual(pods.flatMap(lines), []);
      assert.deepEqual(await leader.kill('SIGINT'), SUCCESS);
      assert.deepEqual(lines(leader), ['leading', 'stepping down']);
    }
    const [victim, heir] = pods;
    await victim.next({ text: 'leading' });
    await until(async () => (await locks.findOne()).leases[0].lockedAt);
    await victim.kill();
    assert.match((await heir.next()).text, new RegExp(`^leading, after .*:${victim.pid} failed$`));
  });
});
