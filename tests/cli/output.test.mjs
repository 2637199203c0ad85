import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { after, describe, it } from 'node:test';
import { standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { commandLine, isAlive, PROGRAMS, rows } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const KEEP = ['--keep-output'];

const lastRun = async (cli) => (await cli.history('job'))[0];

for (const [label, program] of Object.entries(PROGRAMS)) {
  describe(`--keep-output through the ${label} program`, { concurrency: 4 }, () => {
    const open = (t) => commandLine(t, server.uri(), program);

    it('passes each stream on as it comes, and keeps both of a run that fails', async (t) => {
      const cli = open(t);
      const child = cli.run('job', KEEP, 'printf "name? "; read a; printf oops >&2; read b; exit 3');
      await child.shows(/name\? $/);
      child.send(1);
      await child.says(/oops/);
      child.send(2);
      assert.deepEqual(await child.result(), { code: 3, signal: null, stdout: 'name? ', stderr: 'oops' });
      assert.equal((await lastRun(cli)).output, 'name? oops');

      assert.equal((await cli.run('job', KEEP, 'echo fine').result()).stdout, 'fine\n');
      assert.equal((await lastRun(cli)).output, null);
      const { stdout } = await cli('history', 'job');
      assert.equal(rows(stdout).length, 2);
      assert.match(stdout, /\n\nOutput of the run that started at \S+Z:\n {2}name\? oops\n$/);
    });

    it('gives a slow reader every byte, and keeps the last 8 KB', async (t) => {
      const cli = open(t);
      const bytes = Buffer.concat([
        Buffer.alloc(3_000_000, 'a\0\xff\r\n', 'latin1'),
        Buffer.alloc(9000, 'xy '),
      ]);
      const file = `${temporaryDirectory()}/bytes`;
      writeFileSync(file, bytes);
      const line = `CLI run job --keep-output -- sh -c 'cat ${file}; exit 1' | (sleep 2; sha256sum)`;
      const [sum] = (await cli.shell(line).result()).stdout.split(' ');
      assert.equal(sum, createHash('sha256').update(bytes).digest('hex'));
      const { output } = await lastRun(cli);
      assert.ok(output.length > 7900 && output.length <= 8192, `${output.length}`);
      assert.ok(bytes.toString('latin1').endsWith(output));
    });

    it('does not wait for a daemon, whose output still gets through afterwards', async (t) => {
      const cli = open(t);
      const directory = temporaryDirectory();
      const SCRIPT = `(until [ -e go ]; do sleep 0.1; done; echo late; echo later >&2) & echo early; exit 3`;
      const line = `cd ${directory}; CLI run job --keep-output -- sh -c "$SCRIPT" >out 2>err`;
      assert.equal((await cli.shell(line, { SCRIPT }).result()).code, 3);
      assert.equal((await lastRun(cli)).output, 'early\n');
      writeFileSync(`${directory}/go`, '');
      const read = (file) => readFileSync(`${directory}/${file}`, 'utf8');
      await until(() => read('out') === 'early\nlate\n' && read('err') === 'later\n');
    });
  });
}

describe('--keep-output', { concurrency: 4 }, () => {
  const open = (t) => commandLine(t, server.uri());

  it('keeps the order of two streams that go to one place', async (t) => {
    const SCRIPT = 'for n in $(seq 1 2 999); do echo $n; echo $((n + 1)) >&2; done';
    const { stdout } = await open(t)
      .shell('CLI run job --keep-output -- sh -c "$SCRIPT" 2>&1', { SCRIPT })
      .result();
    assert.equal(stdout, Array.from({ length: 1000 }, (_, index) => `${index + 1}\n`).join(''));
  });

  it('does not wait for a daemon that never stops writing', async (t) => {
    const line = `CLI run job --keep-output -- sh -c 'yes 2>&- & echo $! >&2' >/dev/null`;
    const { code, stderr } = await open(t).shell(line).result();
    assert.deepEqual([code, isAlive(Number(stderr))], [0, true]);
    process.kill(Number(stderr));
  });

  it('passes on a closed pipe', async (t) => {
    const line = 'set -o pipefail; CLI run job --keep-output -- yes | head -1';
    const { code, stdout } = await open(t).shell(line).result();
    assert.deepEqual([code, stdout], [141, 'y\n']);
  });

  it('is no success if the output could not be written', {
    skip: process.platform !== 'linux',
  }, async (t) => {
    const cli = open(t);
    const line = 'CLI run job --remember 1h --keep-output -- echo dump >/dev/full';
    const { code, stderr } = await cli.shell(line).result();
    assert.equal(code, 74);
    assert.match(stderr, /cannot write the command's output/);
    assert.deepEqual([(await lastRun(cli)).outcome, (await cli.inspect('job')).last], ['failed', null]);
  });

  it('lets a signal end a run whose output nobody reads', async (t) => {
    const cli = open(t);
    const child = cli.run('job', KEEP, 'head -c 10000000 /dev/zero & sleep 1; echo full >&2; wait');
    child.process.stdout.pause();
    await child.says(/full/);
    child.process.kill('SIGTERM');
    await until(() => child.process.exitCode === 143);
    assert.equal((await lastRun(cli)).outcome, 'interrupted');
    child.process.stdout.destroy();
  });

  it('keeps each run of a schedule apart, and passes on the daemon of an earlier one', async (t) => {
    const cli = open(t);
    const script = `(sleep 2; echo daemon $MONGO_LOCKED_TICK) & printf %s $MONGO_LOCKED_TICK >&2; exit 1`;
    const child = cli.schedule('job', '@every 1s', [...KEEP, '--attempts', 1], script);
    await child.shows(/daemon .*\ndaemon /);
    await child.kill('SIGTERM');
    const failed = (await cli.history('job')).filter(({ outcome }) => outcome === 'failed');
    assert.ok(failed.length > 1);
    for (const { tick, output } of failed) assert.equal(Date.parse(output), Date.parse(tick));
  });

  it('shows what it has kept as text', async (t) => {
    const cli = open(t);
    await cli
      .run('job', KEEP, String.raw`printf 'a\033[2J\tb\r\nc\rd\302\233\342\200\256\n'; exit 1`)
      .result();
    const { stdout } = await cli('history', 'job');
    assert.ok(stdout.endsWith('  a\\u{1b}[2J\tb\n  c\\rd\\u{9b}\\u{202e}\n'), stdout);
    assert.doesNotMatch((await cli('history', 'job', '--json')).stdout.trim(), /[\p{Cc}\p{Cf}]/u);
  });

  it('stores no credentials of a URL, from the output or from an error', async (t) => {
    const cli = commandLine(t, server.uri('secrets'));
    const url = 'http://svc:hunter2@host/?token=abc';
    assert.equal((await cli.run('job', KEEP, `echo '${url}'; exit 1`).result()).stdout, `${url}\n`);
    assert.equal((await cli('run', 'job', '--history', '--', url)).code, 127);
    const [{ error }, { output }] = await cli.history('job');
    for (const text of [error, output]) assert.match(text, /http:\/\/.*host\/\?token=/);
    const stored = await server.client.db('secrets').collection('locks').find().toArray();
    assert.doesNotMatch(JSON.stringify(stored), /hunter2|token=abc/);
  });
});
