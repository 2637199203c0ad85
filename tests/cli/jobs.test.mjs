import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { connect } from 'mongo-locked';
import { standalone, until } from '../rig/index.mjs';
import { commandLine, HOLD, PROGRAMS, rows } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const RARELY = ['--cron', '@every 3650 days'];
const TICK = 'echo "$MONGO_LOCKED_TICK $MONGO_LOCKED_ATTEMPT"';

describe('jobs on the command line', { concurrency: 4 }, () => {
  it('run a tick until it succeeds, and tell how each run ended', async (t) => {
    const cli = commandLine(t, server.uri());
    const run = (options, script) => cli.run('job', [...RARELY, ...options], script).result();
    const alert = async (within) => (await cli('status', 'job', '--succeeded-within', within)).code;

    const failed = await run(['--holder', 'first'], `${TICK}; exit 3`);
    const [tick] = failed.stdout.split(' ');
    assert.deepEqual([failed.code, failed.stdout, Date.parse(tick) % 86_400_000], [3, `${tick} 1\n`, 0]);
    assert.match(
      (await cli('status', 'job')).stdout,
      /Last run: failed .* by first, attempt 1 .*: exit code 3\n/,
    );
    assert.equal(await alert('1d'), 1);

    assert.equal((await run([], TICK)).stdout, `${tick} 2\n`);
    assert.deepEqual(await run([], TICK), { code: 0, signal: null, stdout: '', stderr: '' });
    assert.match((await run(['--verbose'], TICK)).stderr, /already done\. Last run: succeeded/);
    assert.equal((await run(['--force'], 'exit 4')).code, 4);
    assert.deepEqual([await alert('1d'), await alert('0')], [0, 1]);
    assert.match((await cli('status', 'job')).stdout, /Last run: failed.*\nLast success: succeeded/);
    assert.equal((await cli.inspect('job')).lastRun.error, 'exit code 4');

    const table = rows((await cli('history', 'job')).stdout);
    assert.deepEqual(
      table.map((row) => [row.TICK, row.OUTCOME, row.ERROR, /^[\d.]+s$/.test(row.DURATION)]),
      [
        [tick, 'failed', 'exit code 4', true],
        [tick, 'succeeded', '-', true],
        [tick, 'failed', 'exit code 3', true],
      ],
    );
    assert.equal(table[2].HOLDER, 'first');
  });

  it('say why an alert finds no success of a job that keeps no history', async (t) => {
    const { code, stderr } = await commandLine(t, server.uri())('status', 'job', '--succeeded-within', '1d');
    assert.equal(code, 1);
    assert.match(stderr, /no success is on record.*history: true/);
  });

  it('keep a history with --every, where an interrupted command has failed', async (t) => {
    const cli = commandLine(t, server.uri());
    const { child } = await cli.hold('job', ['--every', '1h'], `trap 'exit 0' TERM; ${HOLD}`);
    const waiter = cli.run('job', ['--every', '1h', '--wait', 'forever', '--verbose'], 'true');
    await until(() => /Waiting for job.*held by/.test(waiter.stderr));
    await child.kill('SIGTERM');
    await waiter.exit();
    const runs = (await cli('history', 'job', '--json')).stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.deepEqual(
      runs.map(({ tick, outcome, error }) => [tick, outcome, error]),
      [
        [null, 'succeeded', null],
        [null, 'failed', 'interrupted, exit code 0'],
      ],
    );
  });

  it('show an error’s text as text', async (t) => {
    const uri = server.uri();
    const [cli, locks] = [commandLine(t, uri), await connect(uri)];
    t.after(() => locks.close());
    await assert.rejects(
      locks.withLock('job', { history: true }, () => Promise.reject('\x1b[2J\nfake row\u202e')),
    );
    await until(async () => (await locks.history('job'))[0]?.error);
    for (const command of ['history', 'status']) {
      assert.ok((await cli(command, 'job')).stdout.includes('\\u{1b}[2J\\nfake row\\u{202e}'), command);
    }
  });

  for (const [label, program] of Object.entries(PROGRAMS)) {
    it(`schedule a command until a signal, through the ${label} program`, async (t) => {
      const cli = commandLine(t, server.uri(), program);
      const start = (script) =>
        cli.start(
          'schedule',
          'job',
          '@every 1s',
          '--retry-delay',
          '0',
          '--verbose',
          '--',
          'sh',
          '-c',
          script,
        );
      const idle = start(`${TICK}; test $MONGO_LOCKED_ATTEMPT = 2`);
      await idle.shows(/(\S+) 1\n\1 2\n\S+ 1\n/);
      assert.deepEqual(await idle.kill('SIGTERM'), { code: 0, signal: null });
      assert.match(idle.stderr, /attempt 1 at the tick \S+ ended with exit code 1/);
      assert.match(idle.stderr, /the tick \S+ is done; the next is \S+Z\n/);

      const busy = start(HOLD);
      await busy.next((event) => event.token);
      assert.deepEqual(await busy.kill('SIGTERM'), { code: 0, signal: null });
      const { holders, lastRun } = await cli.inspect('job');
      assert.deepEqual([holders, lastRun.error], [[], 'interrupted, exit code 143']);
    });
  }

  it('keep a schedule through a signal that is meant for its command', async (t) => {
    const cli = commandLine(t, server.uri());
    const child = cli.start('schedule', 'job', '@every 3s', '--verbose', '--', 'sh', '-c', TICK);
    await until(() => /the next is/.test(child.stderr));
    for (const signal of ['SIGUSR1', 'SIGUSR2', 'SIGALRM']) child.process.kill(signal);
    await child.shows(/ 1\n.* 1\n/);
    assert.deepEqual(await child.kill('SIGTERM'), { code: 0, signal: null });
  });

  it('refuse a bad schedule, and name what is wrong', async (t) => {
    const cli = commandLine(t, server.uri());
    for (const [args, message] of [
      [['schedule', 'job', '0 2 * * moonday'], /the day of week cannot be "moonday"/],
      [['schedule', 'job', '@daily', '--time-zone', 'Paris'], /time zone "Paris" is unknown/],
      [['run', 'job', '--cron', '0 0 31 2 *'], /never fires/],
      [['run', 'job', '--cron', '@daily', '--every', '1d'], /cannot be used with/],
      [['run', 'job', '--attempts', '2'], /--cron/],
      [['run', 'job', '--force'], /--cron/],
    ]) {
      const { code, stderr } = await cli(...args, '--', 'true');
      assert.equal(code, 64);
      assert.match(stderr, message);
    }
  });
});
