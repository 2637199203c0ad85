import assert from 'node:assert/strict';
import { existsSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, it } from 'node:test';
import { standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { commandLine, isAlive, PROGRAMS, RARELY } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

/** A crontab in a directory of its own, which is its jobs' home. */
function scene(t, program) {
  const [cli, home] = [commandLine(t, server.uri(), program), realpathSync(temporaryDirectory())];
  const file = join(home, 'crontab');
  const jobs = async () =>
    (await cli('jobs', '--json')).stdout
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  return {
    cli,
    home,
    file,
    jobs,
    write: (...lines) => writeFileSync(file, [`HOME=${home}`, ...lines].join('\n')),
    lines: (name) =>
      existsSync(join(home, name)) ? readFileSync(join(home, name), 'utf8').split('\n').slice(0, -1) : [],
    listed: (count) => until(async () => (await jobs()).length === count),
    check(text) {
      writeFileSync(file, text);
      return cli('crontab', file, '--check');
    },
  };
}

const onDemand = (name, command) => `# name: ${name}\n@every ${RARELY} ${command}`;

const SAMPLE = `# Nightly work
SHELL=/bin/sh
CRON_TZ=Europe/Paris
# name: report
# It takes an hour.
0 2 1 1 * ./report.sh --all
# name: retired
# 0 3 1 1 * ./old.sh
CRON_TZ=UTC
@yearly 7z a backup.7z data
30 0 0 1 1 * curl https://localhost/?job=a
0 0 1 1 * curl https://ann:secret@localhost/?job=b
`;

describe('crontab', { concurrency: 4 }, () => {
  it('reads a file however it was saved', async (t) => {
    const { check } = scene(t);
    const clean = await check(SAMPLE);
    const rows = clean.stdout
      .trimEnd()
      .split('\n')
      .slice(1)
      .map((line) => line.split(/ {2,}/));
    assert.deepEqual(
      rows.slice(0, 2).map(([cron, zone, , name]) => [cron, zone, name]),
      [
        ['0 2 1 1 *', 'Europe/Paris', 'report'],
        ['@yearly', 'UTC', '7z a backup.7z data'],
      ],
    );
    assert.match(rows[2][2], /-01-01T00:00:30Z/);
    // Hosts with different versions must give a job the same name.
    assert.deepEqual(
      rows.slice(2).map((row) => row[3]),
      ['curl localhost #c8bed74b', 'curl #095183ed'],
    );
    for (const variant of [
      SAMPLE.replaceAll('\n', '\r\n'),
      SAMPLE.replaceAll('\n', '\r'),
      SAMPLE.replaceAll('\n', '  \n\n '),
      SAMPLE.replaceAll(' ', '\t'),
      `\ufeff${SAMPLE.trimEnd()}`,
      SAMPLE.replace(/^(\w+)=(.*)/gm, '$1 = "$2"').replace('# name: report', "#Name:'report'"),
      Buffer.from(SAMPLE.replace('Nightly', 'Nächtliche'), 'latin1'),
    ]) {
      assert.deepEqual(await check(variant), clean, JSON.stringify(variant));
    }
  });

  it('refuses each bad line with its number and its cause', async (t) => {
    const { check, cli, file } = scene(t);
    const faults = [
      ['61 * * * * true', /the minute cannot be "61"/],
      ['@reboot true', /@reboot/],
      ['* * * * *', /and then a command/],
      ['0 2 * * ./report.sh now', /day of week cannot be/],
      ['0 2 * * * 2030 true', /day of week cannot be "2030"/],
      ['CRON_TZ=Mars/Base', /time zone "Mars\/Base" is unknown/],
      ['SHELL=/no/shell', /cannot run \/no\/shell/],
      ['TZ=UTC 0 2 * * * true', /part of the value of TZ/],
      ['export A=1', /no `export`/],
      ['0 2 * * * root ./report.sh', /"root" is a user/],
      ['@hourly same', /line 1 is also called "same"/],
      ['# name: a\u00a0b', /invisible character/],
      ['@daily echo \0', /not UTF-8/],
    ];
    const { code, stdout, stderr } = await check(['@daily same', ...faults.map(([line]) => line)].join('\n'));
    assert.deepEqual([code, stdout], [64, '']);
    const said = stderr.trimEnd().split('\n');
    for (const [index, [, cause]] of faults.entries()) {
      assert.ok(said[index].includes(`crontab:${index + 2}: `) && cause.test(said[index]), said[index]);
    }
    assert.match((await cli('crontab', '/dev/zero')).stderr, /is over 1 MB/);
    assert.equal((await cli('crontab', `${file}.missing`)).code, 66);
    writeFileSync(file, '0 8 * * * true');
    assert.match(
      (await cli.shell(`CLI crontab ${file}`, { TZ: 'Asia/Tokyo' }).result()).stderr,
      /:1: .*Asia\/Tokyo or UTC, as CRON_TZ= on a line above/,
    );
  });

  for (const [label, program] of Object.entries(PROGRAMS)) {
    it(`runs a job as cron does and labels its output, through the ${label} program`, async (t) => {
      const { cli, file, home, write, listed } = scene(t, program);
      const script = 'echo "[$A] $PWD $0 5\\%"; cat; printf "no end" >&2; exit 3%one%two';
      write("A = ' $b '", 'SHELL=bash', onDemand('job', script));
      const child = cli.start('crontab', file, '--keep-output');
      await listed(1);
      assert.equal((await cli('trigger', 'job', '--wait', 'forever')).code, 1);
      assert.equal((await child.kill('SIGTERM')).code, 0);
      assert.equal(child.stdout, `[job] [ $b ] ${home} bash 5%\n[job] one\n[job] two\n`);
      assert.match(child.stderr, /^\[job\] no end$/m);
      // Two pipes have no order between them, so what went to stderr may be anywhere.
      const [{ output }] = await cli.history('job');
      assert.equal(output.replace('no end', ''), `[ $b ] ${home} bash 5%\none\ntwo\n`);
      assert.match(output, /no end/);
    });
  }

  it('fails a job whose own `run` finds the lock held by the crontab', async (t) => {
    const { cli, file, write, listed } = scene(t);
    write(onDemand('job', `${PROGRAMS.binary[0]} run job --every 1h --busy-exit 0 -- true`));
    const child = cli.start('crontab', file);
    await listed(1);
    assert.equal((await cli('trigger', 'job', '--wait', 'forever')).code, 1);
    await child.says(/\[job\] .*this command runs under that very lock/);
  });

  it('stops one job without touching another, or what a third has left running', async (t) => {
    const { cli, file, write, listed, lines } = scene(t);
    const names = ['revoked', 'unwatched', 'other'];
    const hold = (name) => onDemand(name, `setsid sleep 60 & echo $! >${name}; echo $PPID >>${name}; wait`);
    write(...names.map(hold), onDemand('daemon', 'sleep 60 & echo $! >daemon'));
    const child = cli.start('crontab', file, '--ttl', 6);
    await listed(4);
    await Promise.all([cli('trigger', 'revoked'), cli('trigger', 'other')]);
    await until(() => lines('revoked').length === 2 && lines('other').length === 2);
    await cli('trigger', 'daemon', '--wait', 'forever');
    const isRunning = (name) => isAlive(Number(lines(name)[0]));
    t.after(() => process.kill(Number(lines('daemon')[0])));

    await cli('revoke', 'revoked', '--token', (await cli.inspect('revoked')).holders[0].token);
    await child.says(/"revoked": the triggered run failed/);
    await cli('trigger', 'unwatched');
    await until(() => lines('unwatched').length === 2);
    process.kill(Number(lines('unwatched')[1]), 'SIGKILL');
    await child.says(/"unwatched": the triggered run ended with exit code 137/);
    assert.deepEqual([...names, 'daemon'].map(isRunning), [false, false, true, true]);
    // Its streams stay open for the daemon's output.
    child.process.kill('SIGTERM');
    await until(() => child.process.exitCode === 0);
    assert.deepEqual(['other', 'daemon'].map(isRunning), [false, true]);
  });

  it('runs more jobs at once than its limit on open files allows, and passes that limit on', async (t) => {
    const { cli, file, write } = scene(t);
    const wait = 'ulimit -Sn; touch $$.up; until [ $(ls *.up | wc -l) -ge 20 ]; do sleep 0.2; done; echo met';
    write(...Array.from({ length: 20 }, (_, job) => `# name: ${job}\n@every 2s ${wait}`));
    const child = cli.shell(`ulimit -Sn 64; exec CLI crontab ${file}`);
    await until(() => new Set(child.stdout.match(/^\[\d+\] met$/gm)).size === 20);
    await child.kill('SIGTERM');
    assert.doesNotMatch(child.stderr, /open files/);
    assert.deepEqual(
      child.stdout.split('\n').filter((line) => !/^(\[\d+\] (64|met))?$/.test(line)),
      [],
    );
  });

  it('runs every due tick once from three processes, through a kill, a pause, a trigger and a reload', async (t) => {
    const { cli, file, write, lines, jobs } = scene(t);
    const PERIOD = 3000;
    const job = (name, word) => `# name: ${name}\n*/3 * * * * * echo $MONGO_LOCKED_TICK ${word} >>${name}`;
    const ticks = (name) => lines(name).map((line) => Date.parse(line.split(' ')[0]));
    /** Ends just after a tick's runs, when nothing is under way. */
    async function nextTick() {
      const seen = lines('steady').length;
      await until(
        async () => lines('steady').length > seen && (await jobs()).every(({ state }) => state !== 'running'),
      );
      return ticks('steady').at(-1);
    }
    write(job('steady', 'old'), job('paused', 'old'), job('leaving', 'old'));
    const hosts = [0, 1, 2].map(() => cli.start('crontab', file, '--ttl', 2, '--grace', 'forever'));
    await nextTick();

    await nextTick();
    const { holder } = (await cli.history('steady'))[0];
    const [killed] = hosts.splice(
      hosts.findIndex((host) => holder.endsWith(`:${host.process.pid}`)),
      1,
    );
    await killed.kill('SIGKILL');

    await nextTick();
    await cli('pause', 'paused');
    const pausedAt = Date.now();
    assert.equal((await cli('trigger', 'paused', '--wait', 'forever')).code, 0);

    write(job('steady', 'broken'), 'nonsense');
    for (const host of hosts) host.process.kill('SIGHUP');
    await Promise.all(hosts.map((host) => host.says(/crontab:4: .*\n.*not reloaded/)));
    await nextTick();
    const unpausedAt = Date.now();
    await cli('unpause', 'paused');

    write(job('steady', 'new'), job('paused', 'old'), job('added', 'new'));
    for (const host of hosts) host.process.kill('SIGHUP');
    await Promise.all(hosts.map((host) => host.says(/mongo-locked retire leaving/)));
    const reloadedAt = Date.now();
    await nextTick();
    await nextTick();
    for (const { code } of await Promise.all(hosts.map((host) => host.kill('SIGTERM'))))
      assert.equal(code, 0);

    const gaps = (times) => new Set(times.slice(1).map((time, index) => time - times[index]));
    for (const name of ['steady', 'leaving', 'added'])
      assert.deepEqual(gaps(ticks(name)), new Set([PERIOD]), name);
    assert.match(
      lines('steady')
        .map((line) => line.split(' ')[1])
        .join(' '),
      /^(old )+(new ?)+$/,
    );
    assert.ok(ticks('leaving').at(-1) < reloadedAt);
    const isDue = (tick) => tick >= ticks('paused')[0] && (tick < pausedAt || tick > unpausedAt);
    const due = ticks('steady').filter(isDue);
    assert.ok(due.length < ticks('steady').length);
    assert.equal(ticks('paused').length, due.length + 1, 'the trigger is the one more');
    assert.ok(due.every((tick) => ticks('paused').includes(tick)));
  });
});
