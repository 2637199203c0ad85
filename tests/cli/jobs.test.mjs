import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { connect } from 'mongo-locked';
import { standalone, until } from '../rig/index.mjs';
import { commandLine, RARELY, rows, TICK } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const CRON = ['--cron', `@every ${RARELY}`];

describe('jobs on the command line', { concurrency: 4 }, () => {
  it('run a tick until it succeeds, and tell how each run ended', async (t) => {
    const cli = commandLine(t, server.uri());
    const run = (options, script) => cli.run('job', [...CRON, ...options], script).result();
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

  it('tell of a tick whose attempts have all failed, whatever --busy-exit says', async (t) => {
    const cli = commandLine(t, server.uri());
    const run = (script) => cli.run('job', [...CRON, '--attempts', 2, '--busy-exit', 0], script).result();
    assert.deepEqual([(await run('exit 3')).code, (await run('exit 4')).code], [3, 4]);
    const { code, stdout, stderr } = await run('echo ran');
    assert.deepEqual([code, stdout], [1, '']);
    assert.match(stderr, /lock "job".*exit code 4/);
  });

  it('count a program that cannot start as a failed attempt', async (t) => {
    const cli = commandLine(t, server.uri());
    const run = () => cli('run', 'job', ...CRON, '--attempts', 1, '--', 'no-such-program');
    assert.equal((await run()).code, 127);
    const [{ outcome, exitCode }] = await cli.history('job');
    assert.deepEqual([outcome, exitCode], ['failed', 127]);
    const { code, stderr } = await run();
    assert.equal(code, 1);
    assert.match(stderr, /cannot run no-such-program/);
  });

  it('take --every for the same ticks as --cron @every', async (t) => {
    const cli = commandLine(t, server.uri());
    const every = ['--every', RARELY, '--attempts', 2];
    const [tick, attempt] = (await cli.run('job', every, `${TICK}; exit 3`).result()).stdout.split(/\s/);
    assert.deepEqual([Date.parse(tick) % (3650 * 86_400_000), attempt], [0, '1']);
    assert.equal((await cli.run('job', CRON, `${TICK}; exit 3`).result()).stdout, `${tick} 2\n`);
    assert.equal((await cli.run('job', every, TICK).result()).code, 1);
  });

  it('remember a success for ever, until its token is revoked', async (t) => {
    const cli = commandLine(t, server.uri());
    const migrate = async () =>
      (await cli.run('job', ['--remember', 'forever', '--max-hold', 'forever'], 'echo ran').result()).stdout;
    assert.deepEqual([await migrate(), await migrate()], ['ran\n', '']);
    assert.equal((await cli('list')).stdout, '');
    const { stdout } = await cli('status', 'job');
    assert.match(stdout, /Last once: .* remembered for ever/);
    const [, revoke] = stdout.match(/^ {2}mongo-locked (revoke .*)$/m);
    assert.equal((await cli(...revoke.split(' '))).code, 0);
    assert.equal(await migrate(), 'ran\n');
  });

  it('keep a history of plain runs with --history, with their exit codes', async (t) => {
    const cli = commandLine(t, server.uri());
    await cli.run('job', [], 'exit 2').result();
    await cli.run('job', ['--history'], 'echo said; exit 3').result();
    await cli.run('job', ['--history', '--limit', 2], 'true').result();
    await cli.run('job', ['--history', '--remember', '1h'], 'exit 4').result();
    assert.deepEqual(
      (await cli.history('job')).map(({ tick, outcome, exitCode, output }) => [
        tick,
        outcome,
        exitCode,
        output,
      ]),
      [
        [null, 'failed', 4, null],
        [null, 'succeeded', 0, null],
        [null, 'failed', 3, null],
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

  it('refuse a bad schedule, and name what is wrong', async (t) => {
    const cli = commandLine(t, server.uri());
    for (const [args, message] of [
      [['schedule', 'job', '0 2 * * moonday'], /the day of week cannot be "moonday"/],
      [['schedule', 'job', '@daily', '--time-zone', 'Paris'], /time zone "Paris" is unknown/],
      [['run', 'job', '--cron', '0 0 31 2 *'], /never fires/],
      [['run', 'job', '--cron', '@daily', '--every', '1d'], /cannot be used with/],
      [['run', 'job', '--attempts', '2'], /--cron/],
      [['run', 'job', '--remember', '1h', '--attempts', '2'], /--cron/],
      [['run', 'job', '--every', 'forever'], /--every/],
      [['run', 'job', '--resume', 'handle', '--history'], /cannot be used with/],
      [['run', 'job', '--force'], /--cron/],
    ]) {
      const { code, stderr } = await cli(...args, '--', 'true');
      assert.equal(code, 64);
      assert.match(stderr, message);
    }
  });
});
