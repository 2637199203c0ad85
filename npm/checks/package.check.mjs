// The package, installed outside the checkout and used with the tools that applications use.

import assert from 'node:assert/strict';
import { cpSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { standalone, temporaryDirectory } from '../../tests/rig/index.mjs';
import { platformName } from '../dist/platform.js';
import {
  exampleRuns,
  fromCondaForge,
  install,
  newProject,
  pack,
  root,
  run,
  runExample,
  suitePasses,
} from './support.mjs';

const binary = `npm/mongo-locked.${platformName()}.node`;
// The debug build that is there: an optimized one takes minutes, and has its tests among the installs.
const { tarball, files } = await pack(root, '--ignore-scripts');

const server = await standalone();
after(() => server.stop());

const app = temporaryDirectory();
for (const part of ['tools', 'app']) cpSync(new URL(part, import.meta.url), app, { recursive: true });
await install(app, '--ignore-scripts', '--include=dev', tarball);

const inApp = (...command) => run(app, command, { MONGO_LOCKED_URI: server.uri() });
const tool = (name, ...args) => inApp(join(app, 'node_modules/.bin', name), ...args);
const works = async (...command) => assert.equal(await inApp(...command), 'works\n');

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
  await exampleRuns(project, server);
  rmSync(join(project, 'node_modules/mongo-locked', binary));
  await assert.rejects(
    runExample(project, server),
    new RegExp(`binary for ${platformName()}.*npm install`, 's'),
  );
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
  await exampleRuns(project, server);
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
  await suitePasses(node);
});

test('installing the dependencies of a checkout builds nothing', async () => {
  const checkout = temporaryDirectory();
  await run(root, ['git', 'clone', root, checkout]);
  await run(checkout, ['npm', 'ci', '--no-audit', '--prefer-offline']);
  await install(checkout);
  assert.equal(existsSync(join(checkout, 'npm/dist')), false);
});
