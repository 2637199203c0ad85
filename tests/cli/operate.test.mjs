import assert from 'node:assert/strict';
import { hostname } from 'node:os';
import { after, describe, it } from 'node:test';
import { standalone, until } from '../rig/index.mjs';
import { startWorkers } from '../workers/index.mjs';
import { commandLine, PROGRAMS, rows } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

const ESCAPE = '\x1b';

describe('list, status and revoke', { concurrency: 4 }, () => {
  for (const language of ['Node', 'Rust']) {
    it(`free a hung ${language} holder’s lock without a second run`, async (t) => {
      const uri = server.uri();
      const cli = commandLine(t, uri);
      const [worker] = await startWorkers(t, uri, [language]);
      const { token } = await worker.call('acquire', { name: 'job', holder: 'hung', ttl: 6000 });
      const next = cli.hold('job', ['--wait', 'forever', '--holder', 'next']);
      await cli.queued('job');

      const { stdout } = await cli('status', 'job');
      const [holder, waiter] = rows(stdout);
      assert.match(stdout, /^job is locked\n/);
      assert.deepEqual(
        [holder.HOLDER, holder.HOST, holder.PID, holder.TOKEN, waiter.HOLDER, waiter.HELD],
        ['hung', hostname(), String(worker.pid), String(token), 'next', '-'],
      );
      assert.match(`${holder.HELD}, ${holder.RENEWED}, ${holder.LEFT}`, /^[\d.]+s, [\d.]+s ago, [0-6]\.\ds$/);
      assert.equal(rows((await cli('list')).stdout)[0].WAITERS, '1');

      const stale = await cli('revoke', 'job', '--token', token - 1);
      assert.equal(stale.code, 66);
      const [{ revoked }] = (await cli.inspect('job')).holders;
      assert.equal(revoked, null);

      const done = await cli('revoke', 'job', '--token', token, '--note', 'stuck');
      assert.deepEqual([done.code, done.stderr], [0, '']);
      await next;
      await assert.rejects(worker.call('release', { name: 'job' }), { code: 'LOST', reason: 'revoked' });
      const { previous } = await worker.call('inspect', { name: 'job' });
      assert.deepEqual([previous.token, previous.by, previous.note], [token, `ann@${hostname()}`, 'stuck']);
      assert.match(
        (await cli('status', 'job')).stdout,
        /Previous holder: hung .* revoked .* by ann@.*: stuck/,
      );
      assert.match(rows((await cli('list')).stdout)[0].PREVIOUS, /^revoked .* ago$/);
      assert.equal((await cli('revoke', 'job', '--token', token)).code, 66);
    });

    it(`tell a dead ${language} holder from a live one`, async (t) => {
      const uri = server.uri();
      const cli = commandLine(t, uri);
      const [dying, living] = await startWorkers(t, uri, [language, language]);
      await dying.call('acquire', { name: 'a', ttl: 3000 });
      await living.call('acquire', { name: 'b' });
      await living.call('acquireLock', { name: 'c', ttl: 60_000, owner: 'deploy' });
      await dying.child.kill();
      const states = async (...args) => rows((await cli(...args)).stdout).map((row) => row.STATE);
      await until(async () => (await states('status', 'a'))[0] === 'dead', { interval: 250 });
      assert.deepEqual(await states('list'), ['held', 'fixed']);
      assert.match((await cli('status', 'a')).stdout, /^a is free\n.*blocks nobody/s);
      assert.match((await cli('status', 'b')).stdout, /renewing on time.*\n.*revoke b --token \d+/);
    });
  }

  it('call a holder late once it has missed a renewal', async (t) => {
    const cli = commandLine(t, server.uri('late'));
    await cli.hold('job', ['--ttl', '1h']);
    const times = { renewedAt: new Date(Date.now() - 40 * 60_000), expiresAt: new Date(Date.now() + 1.23e6) };
    const $set = { 'leases.0.renewedAt': times.renewedAt, 'leases.0.expiresAt': times.expiresAt };
    await server.client.db('late').collection('locks').updateOne({ _id: 'job' }, { $set });
    const { stdout } = await cli('status', 'job');
    assert.equal(rows(stdout)[0].STATE, 'late');
    assert.match(stdout, /dead, paused or cut off.\n.*ends by itself in (20|19)m/);
  });

  it('do not call a holder late for running out its --max-hold', async (t) => {
    const cli = commandLine(t, server.uri());
    const { child } = await cli.hold('job', ['--ttl', 10, '--max-hold', 6]);
    const seen = new Set();
    const look = async () => {
      const { stdout } = await cli('list');
      if (stdout) seen.add(rows(stdout)[0].STATE);
      return child.process.exitCode !== null;
    };
    await until(look, { interval: 300 });
    assert.ok(seen.has('held') && !seen.has('late'), [...seen].join());
  });

  it('keep a revoked lock from others, unless told --now, which warns', async (t) => {
    const cli = commandLine(t, server.uri());
    const { token, child } = await cli.hold('job', ['--ttl', '1h']);
    await cli('revoke', 'job', '--token', token);
    assert.equal(rows((await cli('status', 'job')).stdout)[0].STATE, 'revoked');
    assert.equal((await cli('run', 'job', '--', 'true')).code, 75);

    const { stderr } = await cli('revoke', 'job', '--token', token, '--now');
    assert.match(
      stderr,
      new RegExp(`warning: the old holder's code may still be running \\(pid ${child.pid} `),
    );
    assert.equal((await cli('run', 'job', '--', 'true')).code, 0);
    child.closeStdin();
    assert.equal((await child.exit()).code, 70);
  });

  it('say where they looked, and leave nothing there', async (t) => {
    const cli = commandLine(t, server.uri('elsewhere'));
    const place = ['--database', 'typo', '--collection', 'other'];
    for (const args of [
      ['list'],
      ['status', 'job'],
      ['status', 'job', '--json'],
      ['revoke', 'job', '--token', 1],
    ]) {
      const { stdout, stderr } = await cli(...args, ...place);
      assert.ok((stdout + stderr).includes(`typo.other on ${server.hosts[0]}`), stdout + stderr);
    }
    assert.deepEqual(await server.client.db('typo').listCollections().toArray(), []);
  });

  it('show control characters as text, and align wide ones', async (t) => {
    const uri = server.uri();
    const cli = commandLine(t, uri);
    const [worker] = await startWorkers(t, uri, ['Node']);
    const name = `a\n${ESCAPE}[2J\x9b\u202e`;
    const { token } = await worker.call('acquire', { name, holder: name });
    await cli.hold('订单', ['--holder', name]);
    await cli('revoke', name, '--token', token, '--note', name);
    const listed = (await cli('list')).stdout;
    assert.equal(rows(listed)[0].NAME, String.raw`a\n\u{1b}[2J\u{9b}\u{202e}`);
    assert.equal(rows(listed.replace('订单', 'wide'))[1].STATE, 'held');
    for (const args of [
      ['status', name],
      ['status', name, '--json'],
      ['run', name, '--', 'true'],
      ['run', '订单', '--', 'true'],
    ]) {
      const { stdout, stderr } = await cli(...args);
      assert.doesNotMatch((stdout + stderr).replaceAll('\n', ''), /[\p{Cc}\p{Cf}]/u);
    }
    assert.equal(JSON.parse((await cli('list', 'a', '--json')).stdout).name, name);
  });

  it('use colour only on a terminal, and not with NO_COLOR', async (t) => {
    const cli = commandLine(t, server.uri());
    await cli.hold('job');
    const coloured = async (child) => (await child.result()).stdout.includes(ESCAPE);
    const children = [
      cli.terminal('CLI list'),
      cli.terminal('CLI list', { NO_COLOR: '1' }),
      cli.start('list'),
    ];
    assert.deepEqual(await Promise.all(children.map(coloured)), [true, false, false]);
  });

  it('list past a damaged document, and then exit 76', async (t) => {
    const cli = commandLine(t, server.uri('damaged'));
    await cli.hold('b');
    await server.client.db('damaged').collection('locks').insertOne({ _id: 'a', owner: 'stranger' });
    const { code, stdout, stderr } = await cli('list');
    assert.deepEqual([code, rows(stdout)[0].NAME], [76, 'b']);
    assert.match(stderr, /lock "a"/);
  });

  it('list many pages in order, and stop quietly on a closed pipe', async (t) => {
    const uri = server.uri('many');
    const cli = commandLine(t, uri);
    await cli.hold('seed');
    const locks = server.client.db('many').collection('locks');
    const seed = await locks.findOne();
    const names = Array.from({ length: 3000 }, (_, index) => `n:${String(index).padStart(4, '0')}`);
    await locks.insertMany(names.map((_id) => ({ ...seed, _id })));

    const { stdout, stderr } = await cli('list', 'n:');
    assert.deepEqual(stdout.match(/^n:\d+/gm), names);
    assert.match(stderr, /^mongo-locked: 3000 locks in many.locks/);
    for (const program of Object.values(PROGRAMS)) {
      const piped = await commandLine(t, uri, program).shell('set -o pipefail; CLI list | head -1').result();
      assert.deepEqual([piped.code, piped.stderr], [0, '']);
    }
  });
});
