// Next.js bundles a route's dependencies unless it is told otherwise, and this application tells it nothing.

import assert from 'node:assert/strict';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { spawnChild, standalone, temporaryDirectory } from '../rig/index.mjs';
import { countWarnings, install, pack, root, runForBothStreams } from './support.mjs';

test('a default Next.js application builds cleanly, and its route locks through the client that `register` connected', async (t) => {
  const app = temporaryDirectory();
  cpSync(new URL('next', import.meta.url), app, { recursive: true });
  await install(app, '--ignore-scripts', (await pack(root, '--ignore-scripts')).tarball);
  const next = join(app, 'node_modules/next/dist/bin/next');
  const quiet = { NEXT_TELEMETRY_DISABLED: '1', NO_COLOR: '1' };

  const { stdout, stderr } = await runForBothStreams(app, [process.execPath, next, 'build'], quiet);
  assert.match(stdout, /Turbopack/);
  assert.doesNotMatch(stdout + stderr, /warning|mongo-locked\//i);
  const output = join(app, '.next/server');
  for (const file of readdirSync(output, { recursive: true }).filter((file) => /\.js(on)?$/.test(file))) {
    const namesAddon = /mongo-locked\.[\w-]+\.node/.test(readFileSync(join(output, file), 'utf8'));
    assert.equal(namesAddon, false, `Next.js found the addon, and names it in ${file}`);
  }

  const server = await standalone();
  t.after(() => server.stop());
  const child = spawnChild(process.execPath, [next, 'start', '--hostname', '127.0.0.1', '--port', '0'], {
    cwd: app,
    env: { ...quiet, MONGO_LOCKED_URI: server.uri('next') },
    stderr: 'pipe',
  });
  t.after(() => child.kill());
  let log = '';
  child.process.stderr.on('data', (chunk) => {
    log += chunk;
  });
  const address = /http:\/\/127\.0\.0\.1:\d+/;
  const [origin] = address.exec(
    (await child.next(({ text }) => address.test(text), { timeout: 60_000 })).text,
  );

  const takeLock = async () => {
    const response = await fetch(`${origin}/lock`, { method: 'POST' });
    assert.equal(response.status, 200, log);
    const { token, holders } = await response.json();
    assert.deepEqual(holders, [['registered', token]]);
    return token;
  };
  const first = await takeLock();
  assert.ok((await takeLock()) > first);
  assert.equal(countWarnings(log), 1, log);
});
