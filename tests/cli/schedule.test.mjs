import assert from 'node:assert/strict';
import { rmSync, writeFileSync } from 'node:fs';
import { after, describe, it } from 'node:test';
import { proxy, standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { commandLine, HOLD, isAlive, PROGRAMS, READY, TICK } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const starts = (child) => child.next((event) => event.token);

/** The command line while MongoDB is down, until the link is healed. */
async function cutOff(t) {
  const link = await proxy(server);
  t.after(() => link.stop());
  link.cut();
  return { link, cli: commandLine(t, link.uri()) };
}

describe('schedule', { concurrency: 4 }, () => {
  for (const [label, program] of Object.entries(PROGRAMS)) {
    it(`runs a command until a signal, through the ${label} program`, async (t) => {
      const cli = commandLine(t, server.uri(), program);
      const start = (script) => cli.schedule('job', '@every 1s', ['--retry-delay', 0, '--verbose'], script);
      const idle = start(`${TICK}; test $MONGO_LOCKED_ATTEMPT = 2`);
      await idle.shows(/(\S+) 1\n\1 2\n\S+ 1\n/);
      assert.deepEqual(await idle.kill('SIGTERM'), { code: 0, signal: null });
      assert.match(idle.stderr, /attempt 1 at the tick \S+ ended with exit code 1/);
      assert.match(idle.stderr, /the tick \S+ is done; the next is \S+Z\n/);

      const busy = start(HOLD);
      await starts(busy);
      assert.deepEqual(await busy.kill('SIGTERM'), { code: 0, signal: null });
      const { holders, lastRun } = await cli.inspect('job');
      assert.deepEqual([holders, lastRun.outcome, lastRun.exitCode], [[], 'interrupted', 143]);
    });
  }

  it('goes on through a signal that is meant for its command', async (t) => {
    const child = commandLine(t, server.uri()).schedule('job', '@every 3s', ['--verbose'], TICK);
    await child.says(/the next is/);
    for (const signal of ['SIGUSR1', 'SIGUSR2', 'SIGALRM']) child.process.kill(signal);
    await child.shows(/ 1\n.* 1\n/);
    assert.deepEqual(await child.kill('SIGTERM'), { code: 0, signal: null });
  });

  it('waits for MongoDB at its start, but not with a bad option', async (t) => {
    const { link, cli } = await cutOff(t);
    assert.equal((await cli.schedule('job', '61 * * * *', [], HOLD).result()).code, 64);
    assert.equal((await cli.schedule('job', '@every 1s', ['--attempts', 0], HOLD).result()).code, 64);
    const [child, quitter] = [0, 1].map(() => cli.schedule('job', '@every 1s', ['--timeout', 2], HOLD));
    await Promise.all([child, quitter].map(({ says }) => says(/trying again/)));
    assert.equal((await quitter.kill('SIGTERM')).code, 0);
    link.heal();
    await starts(child);
  });

  for (const command of ["schedule job '@every 1h'", 'elect job']) {
    it(`refuses a program that cannot run before it waits for MongoDB, in ${command}`, async (t) => {
      const { cli } = await cutOff(t);
      const directory = temporaryDirectory();
      writeFileSync(`${directory}/plain.sh`, 'true\n', { mode: 0o644 });
      writeFileSync(`${directory}/report.sh`, '#!/bin/sh\n', { mode: 0o755 });
      writeFileSync(`${directory}/windows.sh`, '#!/bin/sh\r\n', { mode: 0o755 });
      writeFileSync(`${directory}/exotic.sh`, '#!/usr/bin/env no-such-shell\n', { mode: 0o755 });
      writeFileSync(`${directory}/portable.sh`, '#! /usr/bin/env sh\n', { mode: 0o755 });
      const start = (program, path = `PATH=${directory}`) =>
        cli.shell(`cd ${directory}; exec env ${path} CLI ${command} --timeout 1 -- ${program}`);
      for (const [program, expected] of [
        ['./reprot.sh', 127],
        ['reprot.sh', 127],
        ['./windows.sh', 127],
        ['exotic.sh', 127],
        ['./plain.sh', 126],
        ['plain.sh', 126],
        [directory, 126],
      ]) {
        const { code, stderr } = await start(program).result();
        assert.equal(code, expected, `${program}: ${stderr}`);
        assert.ok(stderr.startsWith(`mongo-locked: cannot run ${program}: `), stderr);
      }
      assert.equal((await start('report.sh', 'PATH=/bin').result()).code, 127);
      const runnable = [start('./report.sh'), start('report.sh'), start('./portable.sh', '-u PATH')];
      await Promise.all(runnable.map(({ says }) => says(/trying again/)));
    });
  }

  it('says of each failed attempt whether it is the last', async (t) => {
    const options = ['--attempts', 2, '--retry-delay', 0];
    const child = commandLine(t, server.uri()).schedule('job', '@every 2s', options, 'exit 3');
    await child.says(
      /attempt 1 at the tick (\S+) ended with exit code 3; the tick has attempts left\n.*attempt 2 at the tick \1 ended with exit code 3; the tick will not be tried again\n/,
    );
  });

  it('counts the attempts of a program that has gone since its start', async (t) => {
    const cli = commandLine(t, server.uri());
    const program = `${temporaryDirectory()}/report.sh`;
    writeFileSync(program, '#!/bin/sh\necho ran\n', { mode: 0o755 });
    const child = cli.start(
      'schedule',
      'job',
      '@every 2s',
      '--attempts',
      2,
      '--retry-delay',
      0,
      '--',
      program,
    );
    await child.shows(/ran/);
    rmSync(program);
    await child.says(/attempt 2 at the tick \S+ failed: cannot run .*; the tick will not be tried again\n/);
  });

  it('tells of a run that outlasts its next tick while it runs, and then of the ticks that it missed', async (t) => {
    const child = commandLine(t, server.uri()).schedule('job', '@every 1s', [], `sleep 3; ${HOLD}`);
    await starts(child);
    await child.says(/the run for the tick \S+ has outlasted the next tick/);
    child.closeStdin();
    await child.says(/the ticks? .* missed/);
  });

  it('still ends a command that has lost its lock while nobody reads stderr', async (t) => {
    const cli = commandLine(t, server.uri());
    const script = `${READY}; trap 'echo tidied; exit' TERM; yes >&2 & wait`;
    const child = cli.schedule('job', '@every 1s', ['--max-hold', 4], script);
    child.process.stderr.pause();
    const { pid } = await starts(child);
    await child.shows(/tidied/);
    await until(() => !isAlive(pid));
    child.process.stderr.destroy();
  });

  it('tells of a tick whose last run died', async (t) => {
    const cli = commandLine(t, server.uri());
    const options = ['--attempts', 1, '--ttl', 2];
    const first = cli.schedule('job', '@every 8s', options, HOLD);
    await starts(first);
    const second = cli.schedule('job', '@every 8s', options, 'true');
    await first.kill();
    await second.says(/lock "job".*died/);
  });
});
