// A fleet of real processes that all want one lock.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { replicaSet, standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { commandLine } from './cli.mjs';

const SIZE = 250;

for (const [topology, deploy] of Object.entries({ standalone, 'replica set': replicaSet })) {
  test(`${SIZE} runs that wait for ever all succeed on a ${topology}`, { timeout: 300_000 }, async (t) => {
    const deployment = await deploy();
    t.after(() => deployment.stop());
    const cli = commandLine(t, deployment.uri());
    const log = join(temporaryDirectory(), 'log');
    const { child: gate } = await cli.hold('migrate');

    const runs = [];
    const script = `echo +$MONGO_LOCKED_TOKEN >> '${log}'; echo -$MONGO_LOCKED_TOKEN >> '${log}'`;
    const haveAllQueued = async () => {
      const { waiters, queued } = await cli.inspect('migrate');
      return waiters.length + queued === runs.length;
    };
    // In waves, since hundreds of processes that start at once on a small machine cannot connect in time.
    while (runs.length < SIZE) {
      for (let count = 0; count < 50; count++) runs.push(cli.run('migrate', ['--wait', 'forever'], script));
      await until(haveAllQueued, { timeout: 60_000, interval: 250 });
    }
    gate.closeStdin();
    await until(() => runs.every(({ process }) => process.exitCode !== null), { timeout: 180_000 });

    for (const run of runs) {
      const { code, stderr } = await run.result();
      assert.equal(code, 0, stderr);
    }
    const lines = readFileSync(log, 'utf8').trimEnd().split('\n');
    const tokens = [...new Set(lines.map((line) => line.slice(1)))].sort();
    assert.equal(tokens.length, SIZE);
    assert.deepEqual(
      lines,
      tokens.flatMap((token) => [`+${token}`, `-${token}`]),
    );
  });
}
