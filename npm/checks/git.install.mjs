// The package as `npm install` builds it from a git URL.

import { join } from 'node:path';
import { test } from 'node:test';
import { standalone } from '../../tests/rig/index.mjs';
import { exampleRuns, newProject, root, run } from './support.mjs';

test('the example runs from a git URL, which builds the commit at HEAD', async (t) => {
  const project = newProject();
  // The dependencies that the checkout has compiled are used again.
  const env = { CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(root, 'target') };
  // Cargo would take what the clone built for a build of the checkout, and miss its uncommitted changes.
  const ours = [
    'mongo-locked',
    'mongo-locked-cli',
    'mongo-locked-core',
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
