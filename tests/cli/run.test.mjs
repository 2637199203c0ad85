import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { proxy, standalone, until } from '../rig/index.mjs';
import { startWorkers } from '../workers/index.mjs';
import {
  commandLine,
  HOLD,
  isAlive,
  PROGRAMS,
  RARELY,
  READY,
  rows,
  SPIN,
  STUBBORN,
  survivorsOf,
} from './cli.mjs';

const server = await standalone();
after(() => server.stop());

// Node has signal handlers and file flags of its own, so whatever touches the process is tried under both.
for (const [name, program] of Object.entries(PROGRAMS)) {
  describe(`the child of the ${name} command`, { concurrency: 4 }, () => {
    const open = (t) => commandLine(t, server.uri(), program);

    it('has the streams, the token and the last word', async (t) => {
      const cli = open(t);
      const { child, token } = await cli.hold(
        'job',
        [],
        `${READY}; read x; echo "out $x"; echo err >&2; exit 3`,
      );
      const [holder] = (await cli.inspect('job')).holders;
      assert.deepEqual([holder.token, holder.pid], [token, child.pid]);
      child.send(42);
      const { code, stdout, stderr } = await child.result();
      assert.deepEqual([code, stdout.split('\n')[1], stderr], [3, 'out 42', 'err\n']);
      assert.deepEqual((await cli.inspect('job')).holders, []);
    });

    it('is forwarded signals, and keeps the lock while it handles them', async (t) => {
      const cli = open(t);
      const names = ['HUP', 'INT', 'QUIT', 'TERM', 'USR1', 'USR2'];
      const traps = names.map((signal) => `trap 'echo ${signal}' ${signal}`).join('; ');
      const { child, pid } = await cli.hold('job', [], `${traps}; ${READY}; ${SPIN}`);
      for (const signal of names) {
        child.process.kill(`SIG${signal}`);
        await child.next({ text: signal });
      }
      assert.equal((await cli('run', 'job', '--', 'true')).code, 75);
      process.kill(pid, 'SIGKILL');
      assert.equal((await child.exit()).code, 137);
    });

    it('has not done its job if it exits with 0 after being asked to end', async (t) => {
      const cli = open(t);
      const { child } = await cli.hold('job', ['--every', '1h'], `trap 'exit 0' TERM; ${READY}; ${SPIN}`);
      assert.equal((await child.kill('SIGTERM')).code, 143);
      const { holders, previous, last } = await cli.inspect('job');
      assert.deepEqual([holders, previous, last], [[], null, null]);
    });

    it('gets an argument that is not UTF-8 byte for byte', async (t) => {
      const line = `CLI run job -- sh -c 'printf %s "$0" | od -An -tx1' $'a\\xe9'`;
      assert.equal((await open(t).shell(line).result()).stdout.trim(), '61 e9');
    });

    // The manual names these two as what Node makes impossible.
    it(`${name === 'npm' ? 'loses' : 'inherits'} descriptor 3 and an ignored SIGHUP`, async (t) => {
      const lines = [
        `CLI run a -- sh -c 'echo kept >&3' 3>&1`,
        `nohup CLI run b -- sh -c 'kill -HUP $$; echo kept'`,
      ];
      for (const line of lines) {
        assert.equal((await open(t).shell(line).result()).stdout, name === 'npm' ? '' : 'kept\n');
      }
    });

    it('takes its descendants along when a signal ends it', async (t) => {
      const cli = open(t);
      const { child, pid } = await cli.hold('job', [], `sh -c '${READY}; exec sleep 60'; echo next step`);
      assert.equal((await child.kill('SIGTERM')).code, 143);
      assert.ok(!isAlive(pid));
      assert.deepEqual((await cli.inspect('job')).holders, []);
    });

    it('dies when the command line is killed', async (t) => {
      const { child, pid } = await open(t).hold('job', [], `${READY}; exec sleep 60`);
      await child.kill();
      await until(() => !isAlive(pid));
    });

    it('keeps the terminal, and gets one SIGINT for one Ctrl-C', async (t) => {
      const script = `let n = 0; process.on("SIGINT", () => console.log("int", ++n));
        process.on("SIGUSR2", () => process.exit(10 + n));
        process.stdin.on("data", (line) => console.log("read", String(line)));
        console.log(JSON.stringify({ tty: [0, 1, 2].every(tty.isatty) }))`;
      // Under a shell, because `script` stops itself when its own child is stopped.
      const cli = open(t);
      const screen = cli.terminal(`trap : INT; CLI run job -- '${process.execPath}' -e '${script}'; exit $?`);
      await screen.next({ tty: true });
      const [{ pid }] = (await cli.inspect('job')).holders;
      screen.process.stdin.write('hello\n');
      await screen.shows(/read hello/);
      // Stopped, or its copy of the signal could merge with the terminal's and go unnoticed.
      process.kill(pid, 'SIGSTOP');
      screen.process.stdin.write('\x03');
      await screen.shows(/int/);
      process.kill(pid, 'SIGCONT');
      process.kill(pid, 'SIGUSR2');
      assert.equal((await screen.exit()).code, 11);
    });
  });
}

describe('run', { concurrency: 6 }, () => {
  const open = (t) => commandLine(t, server.uri());

  for (const language of ['Node', 'Rust']) {
    it(`takes turns with a ${language} holder`, async (t) => {
      const uri = server.uri();
      const cli = commandLine(t, uri);
      const [worker] = await startWorkers(t, uri, [language]);
      const first = await worker.call('acquire', { name: 'job', holder: 'service' });

      const busy = await cli('run', 'job', '--wait', '100ms', '--', 'echo', 'ran');
      assert.deepEqual([busy.code, busy.stdout], [75, '']);
      assert.match(busy.stderr, /held by "service"/);
      const quiet = await cli('run', 'job', '--busy-exit', 0, '--', 'echo', 'ran');
      assert.deepEqual([quiet.code, quiet.stdout, quiet.stderr], [0, '', '']);

      const waiting = cli.hold('job', ['--wait', 'Forever', '--holder', 'shell']);
      await cli.queued('job');
      await worker.call('release', { name: 'job' });
      const { token, child } = await waiting;
      assert.ok(token > first.token);
      await assert.rejects(worker.call('acquire', { name: 'job', wait: 0 }), {
        code: 'BUSY',
        holder: 'shell',
      });
      assert.equal(child.stderr, '');
    });
  }

  it('leaves the lock free after a program that cannot start', async (t) => {
    const cli = open(t);
    const missing = await cli('run', 'job', '--every', '1h', '--', 'no-such-program');
    assert.equal(missing.code, 127);
    assert.match(missing.stderr, /cannot run no-such-program/);
    assert.equal((await cli('run', 'job', '--', '/')).code, 126);
    const { holders, previous, last } = await cli.inspect('job');
    assert.deepEqual([holders, previous, last], [[], null, null]);
  });

  it('leaves the report of a crash to the first program that starts', async (t) => {
    const cli = open(t);
    await cli('acquire', 'job', '--ttl', '1h', '--holder', 'crashed');
    await cli('revoke', 'job', '--now', '--token', `${(await cli.inspect('job')).holders[0].token}`);
    assert.equal((await cli('run', 'job', '--', 'no-such-program')).code, 127);
    assert.equal((await cli.inspect('job')).previous?.holder, 'crashed');
    assert.equal((await cli('run', 'job', '--', 'true')).code, 0);
    assert.equal((await cli.inspect('job')).previous, null);
  });

  it('remembers a success and not a failure, until the mark is revoked', async (t) => {
    const cli = open(t);
    const tick = async (option, code) => {
      const result = await cli
        .run('job', [option, option === '--every' ? RARELY : '1h'], `echo ran; exit ${code}`)
        .result();
      return [result.code, result.stdout + result.stderr];
    };
    assert.deepEqual(await tick('--every', 1), [1, 'ran\n']);
    assert.deepEqual(await tick('--every', 0), [0, 'ran\n']);
    assert.deepEqual(await tick('--every', 1), [0, '']);
    assert.match((await cli('status', 'job')).stdout, /Last once: .* may run again in \d+d/);
    const { last } = await cli.inspect('job');
    assert.equal(Date.parse(last.until) % (3650 * 86_400_000), 0);
    assert.match((await cli('revoke', 'job', '--token', last.token)).stdout, /may run again/);
    assert.deepEqual(await tick('--remember', 0), [0, 'ran\n']);
    assert.match((await cli('status', 'job')).stdout, /may run again in (59m|1h)/);
  });

  it('shares, and counts', async (t) => {
    const cli = open(t);
    await Promise.all(
      [1, 2].flatMap(() => [cli.hold('read', ['--shared']), cli.hold('pool', ['--limit', 2])]),
    );
    assert.equal((await cli('run', 'read', '--', 'true')).code, 75);
    assert.equal((await cli('run', 'pool', '--limit', 2, '--', 'true')).code, 75);
  });

  it('shows both limits when callers disagree', async (t) => {
    const cli = open(t);
    await cli.hold('pool', ['--limit', 5, '--weight', 4, '--holder', 'old']);
    assert.match((await cli('status', 'pool')).stdout, /holders have limit 5/);
    assert.equal((await cli('run', 'pool', '--limit', 10, '--', 'true')).code, 0);
    await cli.hold('pool', ['--limit', 10]);
    const busy = await cli('run', 'pool', '--limit', 10, '--', 'true');
    assert.equal(busy.code, 75);
    assert.match(busy.stderr, /this caller has limit 10 and "old" has limit 5/);
    cli.run('pool', ['--limit', 10, '--holder', 'new', '--wait', 'forever'], HOLD);
    await cli.queued('pool');
    assert.match((await cli('status', 'pool')).stdout, /holders have limit 5.*new waits with limit 10/s);
  });

  it('waits for its rate, unless it is told not to', async (t) => {
    const cli = open(t);
    const began = performance.now();
    const results = await Promise.all(
      [1, 2, 3].map(() => cli.run('api', ['--rate', '1/s'], 'true').result()),
    );
    assert.deepEqual(
      results.map(({ code }) => code),
      [0, 0, 0],
    );
    assert(performance.now() - began >= 2000);

    const seldom = () =>
      cli.run('mail', ['--rate', '1 per day', '--burst', 2, '--wait', '1h'], 'true').result();
    const [first, second, third] = [await seldom(), await seldom(), await seldom()];
    assert.deepEqual([first.code, second.code, third.code], [0, 0, 75]);
    assert.match(third.stderr, /lock "mail": its rate has no slot for 23h 5/);
    assert.equal((await cli.run('api', ['--rate', '0/s'], 'true').result()).code, 64);
  });

  it('leaves the queue when it is interrupted', async (t) => {
    const cli = open(t);
    await cli.hold('job');
    const waiter = cli.run('job', ['--wait', 'forever'], HOLD);
    await cli.queued('job');
    assert.equal((await waiter.kill('SIGINT')).code, 130);
    assert.deepEqual((await cli.inspect('job')).waiters, []);
  });

  it('shows a terminal the holder and its place, and then erases that', async (t) => {
    const cli = open(t);
    const { child } = await cli.hold('job', ['--holder', 'first']);
    cli.run('job', ['--wait', 60], 'true');
    await cli.queued('job');
    const screen = cli.terminal('CLI run job --wait 60 -- echo ran');
    await screen.shows(/Waiting for job \(2 of 2 in the queue\): held by first for \d/);
    child.closeStdin();
    assert.match((await screen.result()).stdout, /\r +\rran\r\n$/);
  });

  it('shows its place behind a full document, and status counts the queue', async (t) => {
    const cli = open(t);
    const { child } = await cli.hold('job');
    for (let count = 0; count < 14; count++) cli.run('job', ['--wait', 120], 'true');
    await until(async () => (await cli.inspect('job')).queued === 2);
    const screen = cli.terminal('CLI run job --wait 120 -- echo ran');
    await screen.shows(/Waiting for job \(15 of 15 in the queue\)/);
    assert.match((await cli('status', 'job')).stdout, /\n3 more clients are queued for it\.\n/);
    assert.equal(rows((await cli('list')).stdout)[0].WAITERS, '15');
    child.closeStdin();
    assert.equal((await screen.result()).code, 0);
  });

  it('passes on an ignored SIGHUP, as under nohup', async (t) => {
    const shell = open(t).shell(`nohup CLI run job -- sh -c 'kill -HUP $$ $PPID; echo survived'`);
    assert.equal((await shell.result()).stdout, 'survived\n');
  });

  it('passes on its limit on open files', async (t) => {
    const shell = open(t).shell(`ulimit -Sn 200; CLI run job -- sh -c 'ulimit -Sn'`);
    assert.equal((await shell.result()).stdout, '200\n');
  });

  it('lets a daemon outlive a command that ends by itself', async (t) => {
    const { stdout } = await open(t).run('job', [], 'sleep 60 >/dev/null 2>&1 & echo $!').result();
    assert.ok(isAlive(Number(stdout)));
    process.kill(Number(stdout));
  });

  it('sends SIGTERM at --max-hold, and spares children that are not the command’s', async (t) => {
    const job = `trap "echo tidied; exit 0" TERM; ${SPIN}`;
    const line = `sleep 60 >/dev/null 2>&1 & echo $!; exec CLI run job --max-hold 1 -- sh -c '${job}'`;
    const { code, stdout, stderr } = await open(t).shell(line).result();
    const [bystander, said] = stdout.split('\n');
    assert.deepEqual([code, said, isAlive(Number(bystander))], [70, 'tidied', true]);
    assert.match(stderr, /maximum hold time; the command was stopped/);
    process.kill(Number(bystander));
  });

  const losses = {
    revoked: ({ cli, token }) => cli('revoke', 'job', '--token', token),
    expired: ({ link }) => link.swallow(),
  };
  for (const [reason, lose] of Object.entries(losses)) {
    it(`has killed every descendant before the successor of a lease that is ${reason} starts`, async (t) => {
      const link = await proxy(server);
      t.after(() => link.stop());
      const cli = commandLine(t, server.uri(reason));
      const { child, token, pids } = await commandLine(t, link.uri(reason)).hold(
        'job',
        ['--ttl', 6],
        STUBBORN,
      );
      assert.ok(pids.every(isAlive));
      const successor = cli.run('job', ['--wait', 'forever'], survivorsOf(pids));
      await cli.queued('job');
      await lose({ cli, token, link });
      assert.equal((await successor.result()).stdout, 'checked\n');
      const { code, stderr } = await child.result();
      assert.equal(code, 70);
      assert.match(stderr, new RegExp(reason));
    });
  }

  it('keeps the child’s code, and warns, when only the release fails', async (t) => {
    const link = await proxy(server);
    t.after(() => link.stop());
    const { child } = await commandLine(t, link.uri()).hold('job', ['--timeout', 4, '--ttl', '1h']);
    link.cut();
    child.closeStdin();
    const { code, stderr } = await child.result();
    assert.equal(code, 0);
    assert.match(stderr, /warning: the release was not confirmed/);
  });

  it('exits 69 without running the command when the server is out of reach', async (t) => {
    const link = await proxy(server);
    t.after(() => link.stop());
    link.cut();
    const { code, stdout } = await commandLine(t, link.uri())(
      'run',
      'job',
      '--timeout',
      1,
      '--',
      'echo',
      'ran',
    );
    assert.deepEqual([code, stdout], [69, '']);
  });
});
