import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { standalone } from '../rig/index.mjs';
import { commandLine } from './cli.mjs';

const server = await standalone({ testCommands: true });
after(() => server.stop());

const failPoint = (mode, data) =>
  server.client.db().command({ configureFailPoint: 'failCommand', mode, data });

// The server has one such failpoint, so these take turns.
describe('doctor', () => {
  for (const errorCode of [238, 17276, 40324]) {
    it(`fails a server that answers every write with code ${errorCode}`, async (t) => {
      const appName = `look_alike_${errorCode}`;
      const cli = commandLine(t, server.uri(appName, { appName }));
      await cli('run', 'job', '--', 'true');
      assert.equal((await cli('doctor')).code, 0);

      await failPoint('alwaysOn', {
        appName,
        errorCode,
        failCommands: ['findAndModify', 'update', 'insert'],
      });
      t.after(() => failPoint('off', {}));
      const { code, stdout } = await cli('doctor');
      assert.equal(code, 76, stdout);
      assert.match(stdout, new RegExp(`^fail .*code ${errorCode}`, 'ms'));
    });
  }
});
