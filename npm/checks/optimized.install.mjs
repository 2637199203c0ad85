// The optimized package, as `npm pack` builds it from the checkout and `npm install` from a git URL.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { test } from 'node:test';
import { libraryName } from '../../scripts/build.mjs';
import { standalone } from '../../tests/rig/index.mjs';
import { platformName } from '../dist/platform.js';
import { exampleRuns, install, newProject, pack, root, run, suitePasses } from './support.mjs';

const target = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target');

test('the tarball has an optimized build, which passes the whole suite', async () => {
  const project = newProject();
  await install(project, (await pack(root)).tarball);
  const packed = join(project, `node_modules/mongo-locked/npm/mongo-locked.${platformName()}.node`);
  assert.ok(readFileSync(packed).equals(readFileSync(join(target, 'release', libraryName()))));
  await suitePasses(process.execPath);
});

test('the example runs from a git URL, which builds the commit at HEAD', async (t) => {
  const project = newProject();
  // The dependencies that the checkout has compiled are used again.
  const env = { CARGO_TARGET_DIR: target };
  // Cargo would take what the clone built for a build of the checkout, and miss its uncommitted changes.
  const ours = [
    'mongo-locked',
    'mongo-locked-cli',
    'mongo-locked-core',
    'mongo-locked-cron',
    'mongo-locked-duration',
    'mongo-locked-macros',
    'mongo-locked-node',
  ];
  t.after(() => run(root, ['cargo', 'clean', '--release', ...ours.flatMap((name) => ['-p', name])], env));
  const commit = (await run(root, ['git', 'rev-parse', 'HEAD'])).trim();
  await run(
    project,
    ['npm', 'install', '--no-audit', '--allow-git=root', `git+file://${root}#${commit}`],
    env,
  );
  const server = await standalone();
  t.after(() => server.stop());
  await exampleRuns(project, server);
});
