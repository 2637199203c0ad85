// The last release and this build exclude each other, as they must during a rolling deploy.

import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { outputDirectory } from '../../scripts/build.mjs';
import { runInstaller } from '../../scripts/run-installer.mjs';
import { commandLine, PROGRAMS } from '../cli/cli.mjs';
import { standalone, temporaryDirectory, until } from '../rig/index.mjs';
import { startWorker } from '../workers/index.mjs';

const LAST_RELEASE = '655bb2bb5616fad3847f645c3e99766c0d6c1c56';

/** Checks the release out and runs its own build script, on a copy of the dependencies that we have compiled. */
async function buildLastRelease() {
  const checkout = temporaryDirectory();
  const run = (program, ...args) =>
    runInstaller(program, args, { cwd: checkout, env: { ...process.env, CARGO_TARGET_DIR: undefined } });
  await run(
    'git',
    'clone',
    '--quiet',
    '--no-checkout',
    fileURLToPath(new URL('../..', import.meta.url)),
    '.',
  );
  await run('git', 'checkout', '--quiet', LAST_RELEASE);
  for (const directory of ['.fingerprint', 'build', 'deps']) {
    cpSync(join(outputDirectory('debug'), directory), join(checkout, 'target/debug', directory), {
      recursive: true,
      preserveTimestamps: true,
      // Our own crates stay behind, so that cargo cannot take them for the release's.
      filter: (path) => !/^(lib)?mongo[-_]locked/.test(basename(path)),
    });
  }
  await run(process.execPath, 'scripts/build.mjs', '--debug');
  const { startWorker } = await import(pathToFileURL(join(checkout, 'tests/workers/index.mjs')));
  return { label: 'the last release', startWorker, program: [join(checkout, 'target/debug/mongo-locked')] };
}

const builds = [await buildLastRelease(), { label: 'this build', startWorker, program: PROGRAMS.binary }];
const server = await standalone();
after(() => server.stop());

for (const [first, second] of [builds, builds.toReversed()]) {
  test(`in Node, ${first.label} keeps ${second.label} out, and then hands over`, async (t) => {
    const [uri, name] = [server.uri(), 'lock'];
    const [holder, waiter] = await Promise.all([first, second].map((one) => one.startWorker(t, uri, 'Node')));
    const { token } = await holder.call('acquire', { name });
    await assert.rejects(waiter.call('acquire', { name, wait: 0 }), { code: 'BUSY' });
    const grant = waiter.call('acquire', { name });
    await until(async () => (await holder.call('inspect', { name })).waiters.length === 1);
    await holder.call('release', { name });
    assert.ok((await grant).token > token);
  });

  test(`on the command line, ${first.label} keeps ${second.label} out, and then hands over`, async (t) => {
    const uri = server.uri();
    const [holder, waiter] = [first, second].map(({ program }) => commandLine(t, uri, program));
    const { child, token } = await holder.hold('lock');
    assert.equal((await waiter('run', 'lock', '--', 'true')).code, 75);
    const grant = waiter.hold('lock', ['--wait', 'forever']);
    await holder.queued('lock');
    child.closeStdin();
    assert.ok((await grant).token > token);
  });
}
