// A cancelled call leaves nothing behind, however close its grant had come.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { proxy, standalone, until, way } from '../../rig/index.mjs';
import { blockEventLoop, failureOf, program, twoClients } from './support.mjs';

const server = await standalone();
after(() => server.stop());

for (const how of ['acquire', 'tryAcquire', 'withLock', 'once']) {
  test(`a grant that was on its way to a cancelled ${how} is free once close has ended`, async (t) => {
    const link = await proxy(server);
    t.after(() => link.stop());
    const [locks] = await twoClients(t, server.uri(how));
    const main = async ({ connect, input: { uri, how, way } }) => {
      const { readSync } = await import('node:fs');
      const [locks, stop] = [await connect(uri, { timeout: '2m' }), new AbortController()];
      const options = { ttl: '1h', signal: stop.signal, ...(how === 'once' && { remember: '1h' }) };
      locks[how]('x', options, () => process.exit(1)).catch(() => {});
      if (way === 'native') {
        // This blocks the event loop, so JavaScript cannot see the grant, until the test has seen it.
        readSync(0, Buffer.alloc(1));
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
      } else await new Promise((resolve) => process.stdin.once('data', resolve));
      stop.abort();
      await locks.close();
      process.exit(0);
    };
    // Node's driver sends nothing while the event loop is blocked, so there the link has to hold the grant back.
    if (way !== 'native') link.delayReplies(1500, (command) => command.name === 'findAndModify');
    const child = program(main, { input: { uri: link.uri(how), how, way } });
    t.after(() => child.kill());
    await until(async () => (await locks.inspect('x')).holders.length > 0);
    child.send('go on');
    assert.equal((await child.exit()).code, 0);
    assert.equal(await locks.getLockStatus('x'), 'available');
  });
}

test('the next call never meets the grant of one that was cancelled', async (t) => {
  const [locks] = await twoClients(t);
  // The short pauses put the abort before, during and after the engine's work on the grant.
  for (const ms of [200, ...Array.from({ length: 200 }, (_, step) => step / 100)]) {
    const stop = new AbortController();
    const failure = failureOf(locks.acquire('x', { signal: stop.signal }));
    blockEventLoop(ms);
    stop.abort();
    const next = locks.tryAcquire('x');
    blockEventLoop(ms);
    const lease = await next;
    assert.ok(lease, `busy after ${ms} ms`);
    assert.equal((await failure).name, 'AbortError');
    await lease.release();
  }
});
