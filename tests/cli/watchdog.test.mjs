// The command does not outlast its lock, whatever happens to `mongo-locked` itself.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { after, describe, it } from 'node:test';
import { standalone, until } from '../rig/index.mjs';
import { commandLine, HOLD, isAlive, PROGRAMS, READY, STUBBORN, survivorsOf } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const TTL = ['--ttl', 4];

/** The fields of a process's status that follow its name: its state, its parent, and so on. */
const statusOf = (pid) => readFileSync(`/proc/${pid}/stat`, 'utf8').replace(/.*\) /s, '').split(' ');
const parentOf = (pid) => Number(statusOf(pid)[1]);
const isStopped = (pid) => statusOf(pid)[0] === 'T';
const holderOf = async (cli) => (await cli.inspect('job')).holders[0];

/** Waits for the tree of a `STUBBORN` command, and queues a successor that says which of them it finds alive. */
async function treeAndSuccessor(t, cli, child) {
  const { pids } = await child.next((event) => event.pids);
  t.after(() => pids.filter(isAlive).map((pid) => process.kill(pid, 'SIGKILL')));
  assert.ok(pids.every(isAlive));
  const successor = cli.run('job', ['--wait', 'forever'], survivorsOf(pids));
  await cli.queued('job');
  return { pids, assertAlone: async () => assert.equal((await successor.result()).stdout, 'checked\n') };
}

/** A watchdog that stayed paused would outlive the test, and keep this process waiting for the command's output. */
function resumeAfter(t, watchdog) {
  t.after(() => isAlive(watchdog) && process.kill(watchdog, 'SIGCONT'));
}

/** Each gives the arguments that come before the command. */
const HOLDERS = {
  run: () => ['run', 'job'],
  schedule: () => ['schedule', 'job', '@every 1s'],
  elect: () => ['elect', 'job'],
  'run --resume': async (cli) => [
    'run',
    'job',
    '--resume',
    (await cli('acquire', 'job', '--ttl', 60)).stdout,
  ],
};

for (const [label, program] of Object.entries(PROGRAMS)) {
  describe(`the watchdog of the ${label} command`, { concurrency: 4 }, () => {
    const open = (t) => commandLine(t, server.uri(), program);

    for (const [holder, argumentsFor] of Object.entries(HOLDERS)) {
      for (const signal of ['SIGKILL', 'SIGSTOP']) {
        it(`has ended every descendant before the lock passes on, after a ${signal} of ${holder}`, async (t) => {
          const cli = open(t);
          const child = cli.start(...(await argumentsFor(cli)), ...TTL, '--', 'sh', '-c', STUBBORN);
          const { pids, assertAlone } = await treeAndSuccessor(t, cli, child);
          const parent = parentOf(pids[0]);
          child.process.kill(signal);
          await assertAlone();
          await until(() => !isAlive(parent));
          if (signal === 'SIGKILL') return child.exit();
          child.thaw();
          await until(() => /the command was stopped/.test(child.stderr));
          if (holder.startsWith('run')) assert.equal((await child.exit()).code, 70);
        });
      }
    }

    it('outlives a SIGKILL of the whole process group', async (t) => {
      const cli = open(t);
      const child = cli.shell('exec setsid CLI run job --ttl 4 -- sh -c "$SCRIPT"', { SCRIPT: STUBBORN });
      const { assertAlone } = await treeAndSuccessor(t, cli, child);
      process.kill(-child.pid, 'SIGKILL');
      await assertAlone();
    });

    it('is still there while an interrupted command’s descendants have their grace', async (t) => {
      const cli = open(t);
      const child = cli.run('job', TTL, STUBBORN);
      const { pids, assertAlone } = await treeAndSuccessor(t, cli, child);
      process.kill(pids[0], 'SIGKILL');
      await until(() => !isAlive(pids[0]));
      child.process.kill('SIGKILL');
      await assertAlone();
    });

    it('takes the command along if it is killed itself', async (t) => {
      const cli = open(t);
      const { child, pid } = await cli.hold('job', [], `sh -c '${READY}; exec sleep 60'; echo next step`);
      process.kill(parentOf(parentOf(pid)), 'SIGKILL');
      assert.equal((await child.exit()).code, 137);
      assert.deepEqual([isAlive(pid), await holderOf(cli)], [false, undefined]);
    });

    it('passes on a signal that the command sends to its parent', async (t) => {
      const script = 'trap "exit 7" TERM; kill $PPID; while sleep 0.1; do :; done';
      assert.equal((await open(t).run('job', [], script).result()).code, 7);
    });

    it('spares a command for as long as its lease is renewed, and does not stay paused', async (t) => {
      const cli = open(t);
      const { child, pid } = await cli.hold('job', TTL);
      const watchdog = parentOf(pid);
      resumeAfter(t, watchdog);
      process.kill(watchdog, 'SIGSTOP');
      const heldFor = ({ lockedAt, renewedAt }) => Date.parse(renewedAt) - Date.parse(lockedAt);
      await until(async () => heldFor(await holderOf(cli)) > 8000, { interval: 500 });
      assert.equal(isStopped(watchdog), false);
      child.closeStdin();
      assert.deepEqual([(await child.exit()).code, isAlive(watchdog)], [0, false]);
    });

    it('does not stay paused if the command pauses it before it has reported the start', async (t) => {
      const cli = open(t);
      // The command does not always win that race.
      for (let round = 0; round < 5; round++) {
        const { child, pid } = await cli.hold('job', [], `kill -STOP $PPID; ${HOLD}`);
        resumeAfter(t, parentOf(pid));
        child.closeStdin();
        assert.equal((await child.exit()).code, 0);
      }
    });

    it('has none of our descriptors, and no name that a search for ours would find', async (t) => {
      const watchdog = parentOf((await open(t).hold('job')).pid);
      const read = (file) => readFileSync(`/proc/${watchdog}/${file}`, 'utf8').replace(/[\0\n]+$/, '');
      const descriptors = () => readdirSync(`/proc/${watchdog}/fd`);
      await until(() => descriptors().length === 2);
      for (const fd of descriptors()) assert.match(readlinkSync(`/proc/${watchdog}/fd/${fd}`), /^pipe:/);
      assert.deepEqual([read('comm'), read('cmdline')], ['lock-watchdog', 'lock-watchdog']);
    });

    it('leaves the daemon of a command that has ended by itself during a pause', async (t) => {
      const script =
        'sleep 60 >/dev/null 2>&1 & echo "{\\"token\\": 1, \\"pid\\": $$, \\"daemon\\": $!}"; read line';
      const { child, pid, daemon } = await open(t).hold('job', TTL, script);
      t.after(() => process.kill(daemon));
      const watchdog = parentOf(pid);
      child.freeze();
      await until(() => isStopped(child.pid));
      child.send('go');
      await until(() => !isAlive(watchdog));
      assert.ok(isAlive(daemon));
    });

    it('leaves the daemon of an earlier tick', async (t) => {
      const cli = open(t);
      const script = 'sleep 60 >/dev/null 2>&1 & echo "{\\"daemon\\": $!}"; read line';
      const child = cli.start('schedule', 'job', '@every 1s', '--', 'sh', '-c', script);
      const first = await child.next((event) => event.daemon);
      t.after(() => process.kill(first.daemon));
      child.send('go');
      const second = await child.next((event) => event.daemon);
      await child.kill();
      await until(() => !isAlive(second.daemon));
      assert.ok(isAlive(first.daemon));
    });

    it('lets Ctrl-Z and fg pause the command, and ends one that stays paused', async (t) => {
      const cli = open(t);
      const screen = cli.terminal('bash --norc -i', {
        PS1: '',
        SCRIPT: `${HOLD}; echo "got $line"`,
        HISTFILE: '',
      });
      const type = (text) => screen.process.stdin.write(text);
      const suspended = async (ttl) => {
        type(`${program.join(' ')} run job --ttl ${ttl} -- sh -c "echo; $SCRIPT"\n`);
        const { pid } = await screen.next((event) => event.token);
        const holder = await holderOf(cli);
        type('\x1a');
        await until(() => isStopped(pid) && isStopped(holder.pid));
        return pid;
      };

      const pid = await suspended(60);
      type('fg; echo "code $?"\n');
      await until(() => !isStopped(pid));
      type('more\n');
      await screen.shows(/got more\s+code 0/);

      const survivors = survivorsOf([await suspended(4)]);
      assert.equal((await cli.run('job', ['--wait', 'forever'], survivors).result()).stdout, 'checked\n');
      type('fg; echo "code $?"\n');
      await screen.shows(/code 70/);
    });

    // As under `ssh -t` or `docker run -it`, where nobody could resume it.
    it('does not make Ctrl-Z stop a command that has no shell above it', async (t) => {
      const screen = open(t).terminal('exec CLI run job -- sh -c "$SCRIPT"', { SCRIPT: `${HOLD}; exit 3` });
      const { pid } = await screen.next((event) => event.token);
      await until(() => statusOf(parentOf(pid))[3] !== statusOf(pid)[3], { what: 'a session of its own' });
      screen.process.stdin.write('\x1amore\n');
      assert.equal((await screen.exit()).code, 3);
    });
  });
}
