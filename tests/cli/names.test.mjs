// A shell makes it easy to take a lock that only looks like the one that everybody else takes.

import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { connect } from 'mongo-locked';
import { standalone } from '../rig/index.mjs';
import { commandLine, PROGRAMS } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

/** Every way to take a lock. */
const takers = (name, ...options) => [
  ['run', name, ...options, '--', 'echo', 'ran'],
  ['run', name, ...options, '--resume', 'ml1_handle', '--', 'echo', 'ran'],
  ['schedule', name, '@every 1s', ...options, '--', 'echo', 'ran'],
  ['elect', name, ...options, '--', 'echo', 'ran'],
  ['acquire', name, '--ttl', 60, ...options],
];

async function assertRefused(child, ...parts) {
  const { code, stdout, stderr } = await child.result();
  assert.deepEqual([code, stdout], [64, ''], stderr);
  for (const part of parts) assert.ok(stderr.includes(part), `${part} is not in ${stderr}`);
}

for (const [label, program] of Object.entries(PROGRAMS)) {
  describe(`the ${label} command`, { concurrency: 4 }, () => {
    it('refuses a look-alike name wherever it takes a lock, and stores nothing', async (t) => {
      const cli = commandLine(t, server.uri(`untouched_${label}`), program);
      for (const args of takers('deploy\r')) {
        await assertRefused(cli.start(...args), '"deploy\\r"', 'U+000D', 'Write "deploy"', 'line endings');
      }
      assert.deepEqual(await server.client.db(`untouched_${label}`).collections(), []);
    });

    it('shows the character and the name to write', async (t) => {
      const cli = commandLine(t, server.uri(), program);
      for (const [name, ...parts] of [
        ['deploy ', 'ends with a space', 'Write "deploy"'],
        [' deploy', 'starts with a space', 'Write "deploy"'],
        ['\ufeffdeploy', 'U+FEFF', 'Write "deploy"', 'byte order mark'],
        ['\ufeff deploy \r\n', 'U+FEFF', 'Write "deploy"'],
        ['de\u200bploy', 'U+200B', 'Write "deploy"'],
        ['de\u00adploy', 'U+00AD', 'Write "deploy"'],
        ['deploy\u202e', 'U+202E', 'Write "deploy"'],
        ['deploy\ufe0f', 'U+FE0F', 'Write "deploy"'],
        ['deploy\u3164', 'U+3164', 'Write "deploy"'],
        ['deploy\u2800', 'U+2800', 'Write "deploy"'],
        ['deploy\u{e0041}', 'U+E0041', 'Write "deploy"'],
        ['deploy\x1b', 'U+001B', 'Write "deploy"'],
        ['deploy\u00a0prod', 'U+00A0', 'Write "deploy prod"'],
        ['deploy\tprod', 'U+0009', 'Write "deploy prod"'],
        ['cafe\u0301', 'U+0065 U+0301', 'U+00E9', 'NFC', 'Write "caf\u00e9"'],
        ['\u1112\u1161\u11ab', 'U+1112 U+1161 U+11AB', 'Write "\ud55c"'],
        ['\u212bngstrom', 'U+212B', 'Write "\u00c5ngstrom"'],
        ['caf\ufffd', 'U+FFFD', 'UTF-8'],
        [' ', 'a space', 'Give a name'],
      ]) {
        await assertRefused(cli.start('run', name, '--', 'echo', 'ran'), ...parts);
      }
      await assertRefused(cli.shell(`CLI run $'caf\\xe9' -- echo ran`), 'UTF-8');
    });

    it('takes names in any script', async (t) => {
      const cli = commandLine(t, server.uri(), program);
      for (const name of ['deploy prod', 'caf\u00e9', '部署/本番', 'तैनाती', 'نشر', 'q\u0301', '🚀']) {
        assert.equal((await cli('run', name, '--', 'echo', 'ran')).stdout, 'ran\n', name);
      }
    });

    it('reads and revokes any name, which the library keeps exact', async (t) => {
      const uri = server.uri();
      const [cli, locks] = [commandLine(t, uri, program), await connect(uri)];
      t.after(() => locks.close());
      const name = '\ufeffcafe\u0301 \r';
      const { token } = await locks.acquire(name);
      assert.equal((await cli.inspect(name)).holders[0].token, token);
      assert.deepEqual((await cli.inspect('caf\u00e9')).holders, []);
      assert.equal(JSON.parse((await cli('list', name, '--json')).stdout).name, name);
      assert.equal((await cli('history', name)).code, 0);
      await cli.start('watch', name).shows(/held by/);
      assert.equal((await cli('revoke', name, '--token', token, '--now')).code, 0);
    });

    it('refuses memory:// wherever it takes a lock', async (t) => {
      const parts = ['memory://', 'no other process', 'mongodb://'];
      for (const args of takers('deploy', '--uri', 'memory://')) {
        await assertRefused(commandLine(t, server.uri(), program).start(...args), ...parts, '--uri');
      }
      for (const args of takers('deploy')) {
        await assertRefused(
          commandLine(t, ' memory://app\r', program).start(...args),
          ...parts,
          'MONGO_LOCKED_URI',
        );
      }
    });
  });
}
