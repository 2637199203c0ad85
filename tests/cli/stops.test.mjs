// A request to end interrupts a run, which is not a failure of the job.

import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { proxy, standalone } from '../rig/index.mjs';
import { commandLine, HOLD, RARELY, READY, rows, SPIN, TICK } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const CRON = ['--cron', `@every ${RARELY}`];
const GRACEFUL = `trap 'exit 0' HUP INT QUIT TERM; ${READY}; ${SPIN}`;

const starts = (child) => child.next((event) => event.token);
const endings = async (cli) =>
  (await cli.history('job')).map((run) => [run.attempt, run.outcome, run.exitCode]);
const isCount = ({ body }) => JSON.stringify(body).includes('"outcome":"running"');

describe('a stop', { concurrency: 4 }, () => {
  it('uses no attempt, and is no success although the command exits with 0', async (t) => {
    const cli = commandLine(t, server.uri());
    const options = [...CRON, '--attempts', 2];
    for (const [signal, code] of Object.entries({ SIGHUP: 129, SIGINT: 130, SIGQUIT: 131, SIGTERM: 143 })) {
      const { child } = await cli.hold('job', options, GRACEFUL);
      assert.equal((await child.kill(signal)).code, code);
      assert.match(child.stderr, /was interrupted; the tick has attempts left\n$/);
    }
    assert.equal(rows((await cli('history', 'job')).stdout)[0].OUTCOME, 'interrupted');
    assert.match((await cli('status', 'job')).stdout, /Last run: interrupted /);
    assert.match((await cli.run('job', options, TICK).result()).stdout, / 1\n$/);
    assert.deepEqual(await endings(cli), [[1, 'succeeded', 0], ...Array(4).fill([1, 'interrupted', 0])]);
  });

  it('leaves a remembered job to the next in the queue', async (t) => {
    const cli = commandLine(t, server.uri());
    const { child } = await cli.hold('job', ['--remember', '1h'], GRACEFUL);
    const waiter = cli.run('job', ['--remember', '1h', '--wait', 'forever', '--verbose'], 'echo ran');
    await waiter.says(/Waiting for job.*held by/);
    assert.equal((await child.kill('SIGTERM')).code, 143);
    assert.match(child.stderr, /was interrupted/);
    assert.equal((await waiter.result()).stdout, 'ran\n');
  });

  it('leaves the exit code to a command that is no job', async (t) => {
    const { child } = await commandLine(t, server.uri()).hold('job', [], GRACEFUL);
    assert.deepEqual([(await child.kill('SIGTERM')).code, child.stderr], [0, '']);
  });

  it('of a schedule hands the same attempt to another, without the retry delay', async (t) => {
    const cli = commandLine(t, server.uri());
    const start = () =>
      cli.schedule('job', '@every 10s', ['--retry-delay', '1h', '--verbose'], `${TICK}; ${GRACEFUL}`);
    const first = start();
    await starts(first);
    const second = start();
    await second.says(/another process/);
    assert.equal((await first.kill('SIGTERM')).code, 0);
    await starts(second);
    assert.deepEqual(second.events[0], first.events[0]);
  });

  for (const [command, code, ...args] of [
    ['run', 143, ...CRON],
    ['schedule', 0, '@every 5s'],
  ]) {
    const start = (cli, script) =>
      cli.start(command, 'job', ...args, '--attempts', 1, '--', 'sh', '-c', script);

    it(`of ${command} says so when it costs the only attempt`, async (t) => {
      const child = start(commandLine(t, server.uri()), GRACEFUL);
      await starts(child);
      assert.equal((await child.kill('SIGTERM')).code, code);
      assert.match(child.stderr, /^[^\n]* was interrupted; the tick will not be tried again\n$/);
    });

    it(`of ${command} between the count and the start does not cost the only attempt`, async (t) => {
      const link = await proxy(server);
      t.after(() => link.stop());
      const counting = link.holdNext(isCount);
      const child = start(commandLine(t, link.uri(command)), HOLD);
      const { land } = await counting;
      child.process.kill('SIGTERM');
      await land();
      const stopped = await child.result();
      assert.deepEqual([stopped.code, stopped.stdout, stopped.stderr], [code, '', '']);

      const cli = commandLine(t, server.uri(command));
      await starts(start(cli, HOLD));
      const [second, first] = await cli.history('job');
      assert.deepEqual([first.outcome, second.tick, second.attempt], ['interrupted', first.tick, 1]);
    });
  }

  it('is not what a signal that only the command got is', async (t) => {
    const cli = commandLine(t, server.uri());
    for (const [signal, code] of Object.entries({ SEGV: 139, KILL: 137, TERM: 143 })) {
      assert.equal((await cli.run('job', CRON, `ulimit -c 0; kill -${signal} $$`).result()).code, code);
    }
    assert.deepEqual(await endings(cli), [
      [3, 'failed', 143],
      [2, 'failed', 137],
      [1, 'failed', 139],
    ]);
    const { code, stderr } = await cli.run('job', CRON, 'true').result();
    assert.equal(code, 1);
    assert.match(stderr, /exit code 143 \(SIGTERM\)/);
  });
});
