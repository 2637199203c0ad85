// `jobs`, `pause`, `trigger` and `retire`, `--grace`, and a handle that stays.

import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { MongoClient } from 'mongodb';
import { standalone, until } from '../rig/index.mjs';
import { commandLine, HOLD, RARELY, READY, SPIN } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const starts = (child) => child.next((event) => event.token);
const listed = (cli, name) => until(async () => (await cli('jobs', name, '--json')).stdout);

describe('steering', { concurrency: 4 }, () => {
  it('shows what is wrong first, in 80 columns, with every text as text', async (t) => {
    const uri = server.uri();
    const [cli, client] = [commandLine(t, uri), new MongoClient(uri)];
    t.after(() => client.close());
    const job = (name, script) => cli.run(name, ['--every', RARELY, '--keep-output'], script).result();
    const long = `${'long:'.repeat(12)}name`;
    await Promise.all(['a', 'gone', 'held', long].map((name) => job(name, 'true')));
    assert.equal((await cli('jobs', '--check')).code, 0);

    await job('z', `printf '\\033[2J${'no paper '.repeat(40)}\\n'; exit 3`);
    await cli('pause', 'held', '--note', 'line\nbreak\x1b[2J', '--until', '2h');
    const longAgo = { nextTick: new Date(0), job: { cron: '@daily', timeZone: 'UTC' }, runs: {} };
    await client
      .db()
      .collection('locks')
      .updateOne({ _id: { history: 'gone' } }, { $set: longAgo });

    const { code, stdout, stderr } = await cli('jobs', '--check');
    assert.equal(code, 1);
    const expected = [
      /^NAME +STATE +RUNS +LAST SUCCESS +NEXT$/,
      /^z +failing +X +never +in \d+d\d+h$/,
      /^ {4}failed \S+ ago on \S+: exit code 3: \\u\{1b\}\[2Jno/,
      /^ {4}.*no paper.*\.\.\.$/,
      /^gone +overdue +never +in /,
      /^ {4}no process has started the tick of \d+d\d+h ago$/,
      /^held +paused +\. +\S+ ago +in /,
      /^ {4}paused by ann@\S+ for another 1h59m: line break\\u\{1b\}\[2J$/,
      /^a +ok /,
      new RegExp(`^${long}$`),
      /^ +ok /,
    ];
    const lines = stdout.trimEnd().split('\n');
    assert.equal(lines.length, expected.length, stdout);
    for (const [index, line] of lines.entries())
      assert.ok(expected[index].test(line) && line.length <= 80, line);
    assert.match(stderr, /5 jobs in .*: 1 failing, 1 overdue, 1 paused, 2 ok\n$/);
    assert.equal((await cli.shell('CLI jobs --check >/dev/full').result()).code, 74);

    assert.equal((await cli('retire', 'gone')).code, 0);
    assert.equal((await cli('jobs', 'g', '--check')).code, 0);
    for (const command of ['pause', 'unpause', 'trigger', 'retire'])
      assert.equal((await cli(command, 'gone')).code, 66);
  });

  it('skips a paused job quietly, unless it is forced', async (t) => {
    const cli = commandLine(t, server.uri());
    const run = (...flags) => cli.run('job', ['--every', RARELY, ...flags], 'echo ran; exit 3').result();
    await run();
    const paused = await cli('pause', 'job', '--note', 'why', '--until', '2099-01-31 13:00+01:00');
    assert.match(paused.stdout, /no tick runs until 2099-01-31T12:00:00Z/);
    assert.equal(JSON.parse(await listed(cli, 'job')).paused.until, '2099-01-31T12:00:00.000Z');
    assert.deepEqual(await run(), { code: 0, signal: null, stdout: '', stderr: '' });
    assert.match((await run('--verbose')).stderr, /paused by "ann@.*: why/);
    assert.equal((await run('--force')).stdout, 'ran\n');
    assert.match((await cli('trigger', 'job')).stderr, /only a schedule takes a trigger/);
    assert.equal((await cli('pause', 'job', '--until', '2001-01-01T00:00:00Z')).code, 64);
    await cli('unpause', 'job');
    assert.equal((await run()).code, 3);
  });

  it('waits for a triggered run, and exits by its outcome', async (t) => {
    const cli = commandLine(t, server.uri());
    const child = cli.schedule('job', `@every ${RARELY}`, [], `${READY}; read code; exit $code`);
    await listed(cli, 'job');
    for (const [input, code, said] of [
      ['0', 0, /ended as succeeded/],
      ['3', 1, /ended as failed after \S+: exit code 3/],
    ]) {
      child.process.stdin.write(`${input}\n`);
      const result = await cli('trigger', 'job', '--wait', 'forever');
      assert.equal(result.code, code);
      assert.match(result.stdout + result.stderr, said);
    }
    await child.says(/the triggered run ended with exit code 3; it will not be tried again/);
    assert.equal((await cli('trigger', 'job', '--wait', '0')).code, 75);
  });

  for (const command of [
    ['schedule', 'job', '@every 1s'],
    ['elect', 'job'],
  ]) {
    it(`lets a command finish within the grace of ${command[0]}, and no longer`, async (t) => {
      const cli = commandLine(t, server.uri());
      const start = (grace, script) => cli.start(...command, '--grace', grace, '--', 'sh', '-c', script);
      const patient = start('forever', `${HOLD}; echo finished`);
      await starts(patient);
      patient.process.kill('SIGTERM');
      assert.equal((await cli.inspect('job')).holders.length, 1);
      patient.process.stdin.end();
      const { code, stdout } = await patient.result();
      assert.deepEqual([code, stdout.match(/token|finished/g)], [0, ['token', 'finished']]);

      const hung = start('300ms', `trap 'echo terminated; exit 0' TERM; ${READY}; ${SPIN}`);
      await starts(hung);
      assert.equal((await hung.kill('SIGTERM')).code, 0);
      await hung.shows(/terminated/);
      const outcomes = (await cli.history('job')).map(({ outcome }) => outcome);
      assert.deepEqual(outcomes, command[0] === 'elect' ? [] : ['interrupted', 'succeeded']);
    });
  }

  it('keeps a lease for its handle through steps that succeed and fail', async (t) => {
    const cli = commandLine(t, server.uri());
    const env = {
      MONGO_LOCKED_HANDLE: (await cli('acquire', 'deploy', '--ttl', '30m', '--holder', 'build 42')).stdout,
    };
    for (const code of [0, 3]) {
      assert.equal(
        (await cli.shell(`CLI run deploy --resume --keep -- sh -c 'exit ${code}'`, env).result()).code,
        code,
      );
      const { now, holders } = await cli.inspect('deploy');
      assert.equal(holders[0].holder, 'build 42');
      assert.deepEqual(
        [holders[0].detached, Math.round((new Date(holders[0].expiresAt) - new Date(now)) / 60_000)],
        [true, 30],
      );
    }
    assert.equal((await cli.shell('CLI run deploy -- true', env).result()).code, 75);
    assert.equal((await cli.shell('CLI extend --ttl 1h && CLI release', env).result()).code, 0);
    assert.deepEqual((await cli.inspect('deploy')).holders, []);
  });
});
