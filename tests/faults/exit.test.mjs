// Releases that are under way when their process exits.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, spawnChild, standalone } from '../rig/index.mjs';
import { rustProgram } from '../workers/index.mjs';

const server = await standalone();
let databases = 0;

const NODE = `
  import { connect } from 'mongo-locked';
  const lease = await (await connect(process.argv[1])).acquire('held');
  console.log('ready');
  process.stdin.resume().on('end', () => {
    lease.release();
    process.exit(0);
  });
`;

/** Lets a program that holds one lock, and may wait for another, exit after `fault`. Gives what it has left behind. */
async function exit(t, way, fault = (link) => link.delayRequests(40)) {
  const [database, link] = [`exit_${databases++}`, await proxy(server)];
  const locks = await connect(server.uri(database));
  await locks.acquire('awaited');
  const child =
    way === 'Node'
      ? spawnChild(process.execPath, ['--input-type=module', '--eval', NODE, link.uri(database)])
      : spawnChild(rustProgram('exiting'), [link.uri(database), way], { stderr: 'ignore' });
  t.after(() => Promise.all([child.kill(), locks.close(), link.stop()]));
  await child.next({ text: 'ready' });
  fault(link);
  child.closeStdin();
  const { code } = await child.exit();
  // A request that the link still holds back would otherwise land after the exit.
  link.cut();
  const [held, awaited] = [await locks.inspect('held'), await locks.inspect('awaited')];
  return { code, holders: held.holders.length, waiters: held.waiters.length + awaited.waiters.length };
}

describe('an exit', () => {
  after(() => server.stop());

  test('at the end of main waits for a dropped lease and a dropped waiter', async (t) => {
    assert.deepEqual(await exit(t, 'return'), { code: 0, holders: 0, waiters: 0 });
    assert.deepEqual(await exit(t, 'error'), { code: 1, holders: 0, waiters: 0 });
  });

  test('by a call waits for a release, in Rust and in Node', async (t) => {
    for (const way of ['exit', 'Node']) assert.equal((await exit(t, way)).holders, 0, way);
  });

  test('leaves the queues, and releases nothing that is still held', async (t) => {
    assert.deepEqual(await exit(t, 'exit while holding'), { code: 0, holders: 1, waiters: 0 });
  });

  test('grants no lock to a thread that is about to be cut off', async (t) => {
    assert.deepEqual(await exit(t, 'return beside a thread'), { code: 0, holders: 0, waiters: 0 });
  });

  test('goes ahead if the server does not answer', async (t) => {
    const { code, holders } = await exit(t, 'return', (link) => link.freeze());
    assert.deepEqual([code, holders], [0, 1]);
  });
});
