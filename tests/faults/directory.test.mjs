// A URI that names its TLS files by relative paths, in a process that changes its directory.

import assert from 'node:assert/strict';
import { basename, dirname } from 'node:path';
import { after, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { spawnChild, standalone } from '../rig/index.mjs';
import { failCommands } from './scene.mjs';

const server = await standalone({ tls: true, testCommands: true });
after(() => server.stop());

const CLIENT = fileURLToPath(new URL('moving-client.mjs', import.meta.url));

// The proxy cannot read TLS, so the faults come from the server's one failpoint, and take turns.
describe('relative TLS files still serve after a chdir', { timeout: 120_000 }, () => {
  for (const [fault, data] of Object.entries({
    'one slow reply': { blockConnection: true, blockTimeMS: 1500 },
    // Clearing the failpoint waits for this to end.
    'a connection that is silent for 5 s': { blockConnection: true, blockTimeMS: 5000 },
    'a connection that is closed': { closeConnection: true },
  })) {
    test(`and ${fault}`, async (t) => {
      const database = fault.replaceAll(' ', '_');
      const { caFile, clientFile } = server.tls;
      const query = {
        appName: database,
        tlsCAFile: basename(caFile),
        tlsCertificateKeyFile: basename(clientFile),
      };
      const child = spawnChild(process.execPath, [CLIENT, server.uri(database, query)], {
        cwd: dirname(caFile),
      });
      t.after(() => child.kill());
      const lock = async (name) => {
        child.send(name);
        return (await child.next()).outcome;
      };
      assert.equal(await lock('before'), 'ran');

      const writes = { failCommands: ['findAndModify', 'update', 'insert'] };
      t.after(await failCommands(server, { database }, { ...writes, ...data }, { times: 1 }));
      assert.equal(await lock('during'), 'ran');
      assert.equal(await lock('after'), 'ran');
    });
  }
});
