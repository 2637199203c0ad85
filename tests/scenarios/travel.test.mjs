// One lease goes through every language.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { commandLine } from '../cli/cli.mjs';
import { replicaSet } from '../rig/index.mjs';
import { mixed, startWorkers } from '../workers/index.mjs';

const name = 'deploy';
const server = await replicaSet();
after(() => server.stop());

test('a lease goes from the shell to Node to Rust and back, with fenced writes on the way', async (t) => {
  const uri = server.uri('travel');
  const [cli, workers] = [commandLine(t, uri), await startWorkers(t, uri, ['Node', 'Rust'])];
  const items = server.client.db('travel').collection('items');
  await items.insertOne({ _id: 1, n: 0 });

  const handle = (await cli('acquire', name, '--ttl', '1h')).stdout.trim();
  const [{ token }] = (await cli.inspect(name)).holders;
  for (const worker of [...workers, workers[0]]) {
    assert.equal((await worker.call('resume', { handle })).token, token);
    assert.equal(await worker.call('fencedIncrement', { name }), true);
    assert.equal((await cli('release', handle)).code, 75);
    assert.equal(await worker.call('detach', { name, ttl: 3_600_000 }), handle);
    assert.equal((await cli('run', name, '--', 'true')).code, 75);
  }
  await assert.rejects(workers[0].call('fencedIncrement', { name }), { code: 'LOST' });
  assert.equal((await items.findOne()).n, 3);

  const last = await cli.run(name, ['--resume', handle], 'echo $MONGO_LOCKED_TOKEN').result();
  assert.deepEqual([last.code, last.stdout], [0, `${token}\n`]);
  const successor = await workers[1].call('acquire', { name, wait: 0 });
  assert.ok(successor.token > token && successor.previous === null);
  await assert.rejects(workers[0].call('resume', { handle }), { code: 'LOST' });
});

test('of six processes that resume one handle, one wins, 20 times', async (t) => {
  const workers = await startWorkers(t, server.uri(), mixed(6));
  await workers[0].call('acquire', { name });
  for (let [round, winner] = [0, workers[0]]; round < 20; round++) {
    const handle = await winner.call('detach', { name, ttl: 3_600_000 });
    const race = (worker) =>
      worker.call('resume', { handle }).then(
        () => 'won',
        ({ code }) => code,
      );
    const outcomes = await Promise.all(workers.map(race));
    assert.deepEqual(outcomes.toSorted(), [...Array(5).fill('BUSY'), 'won']);
    winner = workers[outcomes.indexOf('won')];
  }
});
