// The optimized package, as `npm pack` builds it from the checkout and `npm install` from a git URL.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { test } from 'node:test';
import { addonName } from '../../scripts/binding.mjs';
import { libraryName, WASM_MODULE } from '../../scripts/build.mjs';
import { standalone } from '../rig/index.mjs';
import { exampleRuns, install, newProject, pack, root, run, suitePasses } from './support.mjs';

const hasWasm = (project) => existsSync(join(project, 'node_modules/mongo-locked/npm/dist', WASM_MODULE));
const target = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target');

test('the tarball has an optimized build, which passes the whole suite', async () => {
  const project = newProject();
  await install(project, (await pack(root)).tarball);
  const packed = join(project, 'node_modules/mongo-locked/npm', await addonName());
  assert.ok(readFileSync(packed).equals(readFileSync(join(target, 'release', libraryName()))));
  assert.equal(hasWasm(project), true);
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
    'mongo-locked-spec',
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
  assert.equal(hasWasm(project), false, 'an install from git must not need the WebAssembly toolchain');
  const server = await standalone();
  t.after(() => server.stop());
  await exampleRuns(project, server);
});
