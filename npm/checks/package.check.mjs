// The release build, installed outside the checkout and used with the tools that applications use.

import assert from 'node:assert/strict';
import { cpSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { standalone, temporaryDirectory } from '../../tests/rig/index.mjs';
import { platformName } from '../dist/platform.js';
import { fromCondaForge, install, newProject, pack, root, run } from './support.mjs';

const binary = `npm/mongo-locked.${platformName()}.node`;
const { tarball, files } = await pack(root);

const server = await standalone();
after(() => server.stop());

const app = temporaryDirectory();
for (const part of ['tools', 'app']) cpSync(new URL(part, import.meta.url), app, { recursive: true });
await install(app, '--ignore-scripts', '--include=dev', tarball);

const inApp = (...command) => run(app, command, { MONGO_LOCKED_URI: server.uri() });
const tool = (name, ...args) => inApp(join(app, 'node_modules/.bin', name), ...args);
const works = async (...command) => assert.equal(await inApp(...command), 'works\n');

/** With nothing on the PATH, so without Rust. */
function runExample(project) {
  cpSync(join(root, 'examples/node/three-functions.mjs'), join(project, 'example.mjs'));
  return run(project, [process.execPath, 'example.mjs'], { MONGO_LOCKED_URI: server.uri(), PATH: '' });
}

async function exampleRuns(project) {
  assert.match(await runExample(project), /^available\ntrue\nlocked by \d+\ntrue\n$/);
  assert.match(await run(project, ['npx', '--no', '--', 'mongo-locked', '--version']), /^mongo-locked \d/);
}

test('the tarball holds the build and nothing else', () => {
  const others = files.filter((file) => !/^npm\/dist\/[\w-]+\.(js|d\.ts)$/.test(file));
  assert.deepEqual(others.sort(), ['LICENSE', 'README.md', binary, 'package.json']);
});

test('publint and are-the-types-wrong find nothing', async () => {
  assert.doesNotMatch(await tool('publint', '--strict', tarball), /Errors|Warnings/);
  assert.match(await tool('attw', tarball), /No problems found/);
});

test('the example runs from the tarball, and without the binary says what to do', async () => {
  const project = newProject();
  await install(project, tarball);
  await exampleRuns(project);
  rmSync(join(project, 'node_modules/mongo-locked', binary));
  await assert.rejects(runExample(project), new RegExp(`binary for ${platformName()}.*npm install`, 's'));
});

test('the example runs from the packages of a release', async () => {
  const [binaries, staged, project] = [temporaryDirectory(), temporaryDirectory(), newProject()];
  cpSync(join(app, 'node_modules/mongo-locked', binary), join(binaries, basename(binary)));
  await run(root, [process.execPath, 'scripts/stage-release.mjs', binaries, staged]);
  const packages = await Promise.all(readdirSync(staged).map((name) => pack(join(staged, name))));
  assert.deepEqual(
    packages.map(({ files }) => files.filter((file) => file.endsWith('.node'))),
    [[], [basename(binary)]],
  );
  await install(project, '--offline', ...packages.map(({ tarball }) => tarball));
  await exampleRuns(project);
});

test('strict TypeScript accepts the types, and `await using` releases', async () => {
  const strict = ['--strict', '--exactOptionalPropertyTypes', '--types', 'node'];
  await tool('tsc', ...strict, '--target', 'es2022', '--module', 'nodenext', 'typed.mts');
  assert.equal(await inApp(process.execPath, 'typed.mjs'), 'true locked by me\navailable\n');
});

test('Jest, with several files in one process and with threads', async () => {
  cpSync(join(app, 'suite.spec.js'), join(app, 'second.spec.js'));
  for (const mode of [['--detectOpenHandles'], ['--workerThreads', '--maxWorkers=2', '--no-cache']]) {
    const { numPassedTests, openHandles } = JSON.parse(await tool('jest', '--json', ...mode));
    assert.deepEqual([numPassedTests, openHandles], [2, []]);
  }
});

test('Vitest, with forks and with threads', async () => {
  for (const pool of ['forks', 'threads', 'vmThreads']) {
    const report = await tool('vitest', 'run', 'suite', '--globals', '--reporter=json', `--pool=${pool}`);
    assert.equal(JSON.parse(report).numPassedTests, 1);
  }
});

test('esbuild, with the package external', async () => {
  const options = ['--bundle', '--platform=node', '--external:mongo-locked'];
  await tool('esbuild', 'main.mjs', ...options, '--outfile=out/esbuild.cjs');
  await works(process.execPath, 'out/esbuild.cjs');
});

test('webpack, with the package external', async () => {
  const config = {
    target: 'node',
    externals: { 'mongo-locked': 'commonjs mongo-locked' },
    mode: 'production',
    entry: './main.mjs',
    output: { path: join(app, 'out'), filename: 'webpack.cjs' },
  };
  await inApp(process.execPath, '--eval', `require('webpack')(${JSON.stringify(config)}, () => {})`);
  await works(process.execPath, 'out/webpack.cjs');
});

test('Bun', async () => {
  await run(join(app, 'node_modules/bun'), [process.execPath, 'install.js']);
  await works(join(app, 'node_modules/.bin/bun'), 'main.mjs');
});

test('a current Node passes the whole suite', async () => {
  const node = await fromCondaForge('nodejs', 'node');
  await works(node, 'main.mjs');
  const report = await run(root, [node, '--test', '--test-reporter=tap', 'npm/test/*.test.mjs']);
  assert.match(report, /^# pass [1-9]\d+\n# fail 0$/m);
});

test('installing the dependencies of a checkout builds nothing', async () => {
  const checkout = temporaryDirectory();
  await run(root, ['git', 'clone', root, checkout]);
  await run(checkout, ['npm', 'ci', '--no-audit', '--prefer-offline']);
  await install(checkout);
  assert.equal(existsSync(join(checkout, 'npm/dist')), false);
});

test('the example runs from a git URL, which builds the commit at HEAD', async (t) => {
  const project = newProject();
  // The dependencies that the tarball's build compiled are used again.
  const env = { CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(root, 'target') };
  // Cargo would take what the clone built for a build of the checkout, and miss its uncommitted changes.
  const ours = [
    'mongo-locked',
    'mongo-locked-cli',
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
  await exampleRuns(project);
});
