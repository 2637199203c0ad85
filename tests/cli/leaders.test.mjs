import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { proxy, standalone, until } from '../rig/index.mjs';
import { commandLine, HOLD, isAlive, READY, rows } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const elect = (cli, options, script) => cli.start('elect', 'leader', ...options, '--', 'sh', '-c', script);
const leads = (child) => child.next((event) => event.token);

describe('handles on the command line', { concurrency: 4 }, () => {
  it('keep a lock between commands', async (t) => {
    const cli = commandLine(t, server.uri());
    const { stdout, stderr } = await cli(
      'acquire',
      'x',
      '--ttl',
      60,
      '--limit',
      3,
      '--weight',
      2,
      '--holder',
      'ci',
    );
    assert.match(stdout + stderr, /^ml1_[\w-]+\n$/);
    const [row] = rows((await cli('status', 'x')).stdout);
    assert.deepEqual([row.STATE, row.HOLDER], ['detached', 'ci (weight 2)']);

    const second = ['acquire', 'x', '--ttl', 60, '--limit', 3, '--weight', 2];
    assert.equal((await cli(...second)).code, 75);
    const waiter = cli.start(...second, '--wait', 'forever');
    await cli.queued('x');
    assert.equal((await cli('extend', stdout, '--ttl', '2h')).code, 0);
    const { now, holders } = await cli.inspect('x');
    assert.ok(Date.parse(holders[0].expiresAt) - Date.parse(now) > 3_600_000);

    assert.equal((await cli('release', stdout)).code, 0);
    assert.equal((await waiter.result()).code, 0);
    for (const stale of [
      ['release', stdout],
      ['extend', stdout, '--ttl', 9],
      ['run', 'x', '--resume', stdout, '--', 'true'],
    ]) {
      assert.equal((await cli(...stale)).code, 70);
    }
    assert.equal((await cli.inspect('x')).holders.length, 1);
  });

  it('are refused if they are damaged, or for another lock or place', async (t) => {
    const cli = commandLine(t, server.uri());
    const handle = (await cli('acquire', 'x', '--ttl', 60)).stdout.trim();
    for (const [args, cause] of [
      [['release', handle.slice(0, -3)], /cut short/],
      [['release', ''], /empty/],
      [['acquire', 'x', '--ttl', '31 days', '--wait', 'forever'], /ttl must be/],
      [['release', handle, '--collection', 'other'], /this client uses/],
      [['run', 'y', '--resume', handle, '--', 'true'], /for the lock "x"/],
      [['acquire', 'y', '--ttl', 9, '--limit', 2, '--weight', 3], /weight must be/],
    ]) {
      const { code, stderr } = await cli(...args);
      assert.equal(code, 64, stderr);
      assert.match(stderr, cause);
    }
    assert.equal((await cli.inspect('x')).holders[0].detached, true);
  });

  it('do not leave a lock taken if they cannot be printed', {
    skip: process.platform !== 'linux',
  }, async (t) => {
    const cli = commandLine(t, server.uri());
    assert.equal((await cli.shell('CLI acquire x --ttl 1h >/dev/full').result()).code, 74);
    assert.deepEqual((await cli.inspect('x')).holders, []);
  });
});

describe('elect', { concurrency: 4 }, () => {
  it('hands over on SIGTERM, as a watcher sees', async (t) => {
    const cli = commandLine(t, server.uri());
    const watcher = cli.start('watch', 'leader');
    await watcher.shows(/leader has no holder\n$/);
    const first = elect(cli, ['--holder', 'one', '--ttl', '1h'], HOLD);
    const { token } = await leads(first);
    await watcher.shows(new RegExp(`held by one \\(token ${token}\\)\\n$`));
    const second = elect(cli, ['--holder', 'two'], HOLD);
    await cli.queued('leader');

    assert.equal((await first.kill('SIGTERM')).code, 0);
    assert.ok((await leads(second)).token > token);
    await watcher.shows(/held by two .*\n$/);
  });

  it('ends its command on a loss, and starts it again after that and after a failure', async (t) => {
    const cli = commandLine(t, server.uri());
    const child = elect(cli, ['--ttl', 5], `${READY}; read line; exit 3`);
    const { token, pid } = await leads(child);
    await cli('revoke', 'leader', '--token', token);
    await leads(child);
    assert.equal(isAlive(pid), false);
    child.process.stdin.write('\n');
    await leads(child);
    assert.match(child.stderr, /revoked.*\n.*exit code 3/);
  });

  it('leaves nothing running when its command ends, and takes SIGHUP for a reload', async (t) => {
    const cli = commandLine(t, server.uri());
    const script = `trap 'echo reloaded' HUP; sleep 600 & echo "{\\"token\\": 1, \\"pid\\": $!}"; until read line; do :; done`;
    const child = elect(cli, [], script);
    const { pid } = await leads(child);
    child.process.kill('SIGHUP');
    await child.shows(/reloaded/);
    child.process.stdin.write('\n');
    await leads(child);
    assert.equal(isAlive(pid), false);
    assert.equal((await child.kill('SIGTERM')).code, 0);
  });

  it('waits for MongoDB at its start, but not with a bad option or for a command that is missing', async (t) => {
    const link = await proxy(server);
    t.after(() => link.stop());
    const cli = commandLine(t, link.uri());
    link.cut();
    assert.equal((await elect(cli, ['--ttl', '1ms'], HOLD).result()).code, 64);
    assert.equal((await cli('elect', 'other', '--', 'no-such-program')).code, 127);
    const [child, quitter] = [0, 1].map(() => elect(cli, ['--timeout', 2], HOLD));
    await until(() => [child, quitter].every(({ stderr }) => stderr.includes('trying again')));
    assert.equal((await quitter.kill('SIGTERM')).code, 0);
    link.heal();
    await leads(child);
  });
});
