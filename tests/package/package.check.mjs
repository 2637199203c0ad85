// The package, installed outside the checkout and used with the tools that applications use.

import assert from 'node:assert/strict';
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { after, test } from 'node:test';
import { addonName } from '../../scripts/binding.mjs';
import { WASM_MODULE } from '../../scripts/build.mjs';
import { fromCondaForge } from '../rig/conda.mjs';
import { standalone, temporaryDirectory } from '../rig/index.mjs';
import { startWorkers } from '../workers/index.mjs';
import {
  countWarnings,
  EXAMPLE_OUTPUT,
  exampleRuns,
  install,
  newProject,
  pack,
  root,
  run,
  runExample,
  runForBothStreams,
} from './support.mjs';

const RUNTIMES = ['native', 'wasm'];

const binary = `npm/${await addonName()}`;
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

const installed = join(app, 'node_modules/mongo-locked');

/** The paths in the package that the packed README and docs link to, each with a page that does. */
const linked = new Map(
  files
    .filter((file) => file.endsWith('.md'))
    .flatMap((page) => {
      const prose = readFileSync(join(installed, page), 'utf8').replace(/^```.*?^```/gms, '');
      return [...prose.matchAll(/(?:\]\(|^\[.+\]: |\b(?:src|href)=")([^\s)"#]+)/gm)]
        .filter(([, target]) => !URL.canParse(target))
        .map(([, target]) => [posix.join(posix.dirname(page), target), page]);
    }),
);

/** A project with the package as it is on a platform that has no addon. */
async function projectWithoutAddon({ driver }) {
  const project = newProject();
  const { version } = JSON.parse(readFileSync(join(app, 'node_modules/mongodb/package.json'), 'utf8'));
  await install(project, tarball, ...(driver ? [`mongodb@${version}`] : []));
  rmSync(join(project, 'node_modules/mongo-locked', binary));
  return project;
}
const bare = await projectWithoutAddon({ driver: false });
const withDriver = await projectWithoutAddon({ driver: true });

/** Runs a bundle where there is no node_modules. It must work, and say once that it lacks the addon. */
async function worksAlone(bundle) {
  const directory = temporaryDirectory();
  cpSync(join(app, bundle), join(directory, 'bundle.cjs'));
  const env = { MONGO_LOCKED_URI: server.uri() };
  const { stdout, stderr } = await runForBothStreams(directory, [process.execPath, 'bundle.cjs'], env);
  assert.equal(stdout, 'works\n');
  assert.equal(countWarnings(stderr), 1, stderr);
}

test('the tarball holds the build, the manual and what the manual links to, and nothing else', () => {
  assert.ok(files.includes(`npm/dist/${WASM_MODULE}`));
  const expected = /^(npm\/dist\/[\w/-]+\.(js|d\.ts)|docs\/[\w/-]+\.(md|svg))$/;
  const others = files.filter((file) => !expected.test(file) && (file === 'LICENSE' || !linked.has(file)));
  assert.deepEqual(others.filter((file) => !/^(examples|tests\/fixtures)\//.test(file)).sort(), [
    'LICENSE',
    'README.md',
    'npm/binding.d.ts',
    'npm/binding.js',
    binary,
    'package.json',
  ]);
});

test('every relative link in the packed README and docs leads to a packed file', () => {
  assert.ok(linked.has('docs/reference/node.md'));
  const broken = [...linked].filter(([path]) => !existsSync(join(installed, path)) || path.startsWith('..'));
  assert.deepEqual(broken, [], `Add these to "files" in package.json: ${JSON.stringify(broken)}`);
});

test('the package brings no other with it', async () => {
  const tree = await run(bare, ['npm', 'ls', '--all', '--parseable']);
  assert.deepEqual(tree.match(/node_modules.*/g), ['node_modules/mongo-locked']);
});

test('publint and are-the-types-wrong find nothing', async () => {
  assert.doesNotMatch(await tool('publint', '--strict', tarball), /Errors|Warnings/);
  assert.match(await tool('attw', tarball), /No problems found/);
});

test('the example runs from the tarball', async () => {
  const project = newProject();
  await install(project, tarball);
  await exampleRuns(project, server);
});

test('without the addon, the example runs through `mongodb` with one warning', async () => {
  const { stdout, stderr } = await runExample(withDriver, server.uri());
  assert.match(stdout, EXAMPLE_OUTPUT);
  assert.equal(countWarnings(stderr), 1, stderr);
});

test('without the addon or `mongodb`, the example runs on memory://', async () => {
  assert.match((await runExample(bare, 'memory://')).stdout, EXAMPLE_OUTPUT);
});

test('without the addon or `mongodb`, a mongodb:// URI says to install it', async () => {
  await assert.rejects(runExample(bare, server.uri()), /install\W+(the\W+)?mongodb\b/i);
});

test('without the addon, the package and a Rust process take turns at one lock', async (t) => {
  const module = join(withDriver, 'node_modules/mongo-locked/npm/dist/index.js');
  const workers = await startWorkers(t, server.uri('contention'), [{ module }, 'Rust']);
  const name = 'lock';
  for (const [holder, rival] of [workers, workers.toReversed()]) {
    await holder.call('acquire', { name, holder: 'first' });
    await assert.rejects(rival.call('acquire', { name, wait: 0 }), { code: 'BUSY', holder: 'first' });
    await holder.call('release', { name });
  }

  const log = join(temporaryDirectory(), 'log');
  await Promise.all(workers.map((worker) => worker.call('takeTurns', { name, turns: 10, log })));
  const tokens = readFileSync(log, 'utf8').trim().split('\n').map(Number);
  const rising = [...new Set(tokens)].sort((a, b) => a - b);
  assert.equal(rising.length, 20);
  // Each turn logs its token as it starts and as it ends, so an overlap would split a pair.
  assert.deepEqual(
    tokens,
    rising.flatMap((token) => [token, token]),
  );
});

test('the command says briefly what to do when the addon is missing, damaged or not ours', async (t) => {
  const fails = (pattern, env) =>
    assert.rejects(run(bare, ['node_modules/.bin/mongo-locked', '--version'], env), ({ cause }) => {
      assert.equal(cause.code, 78);
      assert.match(cause.stderr, pattern);
      assert.ok(cause.stderr.trim().split('\n').length <= 3, cause.stderr);
      return true;
    });
  await fails(/no native addon installed for .*\n.*npm install/);
  await fails(/NAPI_RS_NATIVE_LIBRARY_PATH/, { NAPI_RS_NATIVE_LIBRARY_PATH: join(bare, 'package.json') });

  const damaged = join(bare, 'node_modules/mongo-locked', binary);
  t.after(() => rmSync(damaged));
  writeFileSync(damaged, 'not a library');
  await fails(/cannot load its native addon on .*\.node.*\n.*npm install/);
});

test('strict TypeScript accepts the types, and `await using` releases', async () => {
  const strict = ['--strict', '--exactOptionalPropertyTypes', '--types', 'node'];
  await tool('tsc', ...strict, '--target', 'es2022', '--module', 'nodenext', 'typed.mts');
  assert.equal(await inApp(process.execPath, 'typed.mjs'), 'true locked by me\navailable\n');
});

test('Jest, with several files in one process and with threads', async () => {
  cpSync(join(app, 'suite.spec.js'), join(app, 'second.spec.js'));
  for (const mode of [['--detectOpenHandles'], ['--workerThreads', '--maxWorkers=2', '--no-cache']]) {
    const { numPassedTests, openHandles } = JSON.parse(
      await tool('jest', 'suite', 'second', '--json', ...mode),
    );
    assert.deepEqual([numPassedTests, openHandles], [2, []]);
  }
});

test("Jest's module registries", async () => {
  cpSync(join(app, 'registries.spec.js'), join(app, 'registries-again.spec.js'));
  assert.equal(JSON.parse(await tool('jest', 'registries', '--json', '--runInBand')).numPassedTests, 2);
});

test('Vitest, with forks and with threads', async () => {
  for (const pool of ['forks', 'threads', 'vmThreads']) {
    const report = await tool('vitest', 'run', 'suite', '--globals', '--reporter=json', `--pool=${pool}`);
    assert.equal(JSON.parse(report).numPassedTests, 1);
  }
});

test("the test store under Jest's and Vitest's fake timers, natively and in WebAssembly", async () => {
  const runners = [
    [
      'jest',
      '--json',
      '--detectOpenHandles',
      '--config={"fakeTimers":{"enableGlobally":true},"transform":{}}',
    ],
    ['vitest', 'run', '--globals', '--reporter=json'],
  ];
  for (const runtime of RUNTIMES) {
    for (const [name, ...args] of runners) {
      const command = [
        'env',
        `MONGO_LOCKED_RUNTIME=${runtime}`,
        `node_modules/.bin/${name}`,
        ...args,
        'fake-timers',
      ];
      const { numPassedTests, openHandles = [] } = JSON.parse(await inApp(...command));
      assert.deepEqual([numPassedTests, openHandles], [1, []]);
    }
  }
});

test('esbuild, with the package external', async () => {
  const options = ['--bundle', '--platform=node', '--external:mongo-locked'];
  await tool('esbuild', 'main.mjs', ...options, '--outfile=out/esbuild.cjs');
  await works(process.execPath, 'out/esbuild.cjs');
});

test('esbuild, in one file with no settings', async () => {
  const esbuild = [join(app, 'node_modules/.bin/esbuild'), 'main.mjs', '--bundle', '--platform=node'];
  const { stderr } = await runForBothStreams(app, [
    ...esbuild,
    '--outfile=out/alone.cjs',
    '--log-level=warning',
  ]);
  assert.equal(stderr, '');
  assert.doesNotMatch(
    readFileSync(join(app, 'out/alone.cjs'), 'utf8'),
    /auto-generated by NAPI-RS|requireNative/,
  );
  await worksAlone('out/alone.cjs');
});

/** Bundles the application into `out/filename`, and gives webpack's errors, warnings and modules. */
async function webpack(filename, settings) {
  const output = { path: join(app, 'out'), filename };
  const config = { target: 'node', mode: 'production', entry: './main.mjs', output, ...settings };
  const script = `require('webpack')(${JSON.stringify(config)}, (error, stats) => {
    if (error) throw error;
    console.log(JSON.stringify(stats.toJson({ all: false, errors: true, warnings: true, modules: true })));
  })`;
  return JSON.parse(await inApp(process.execPath, '--eval', script));
}

test('webpack, with the package external', async () => {
  await webpack('webpack.cjs', { externals: { 'mongo-locked': 'commonjs mongo-locked' } });
  await works(process.execPath, 'out/webpack.cjs');
});

test('webpack, with the package inside the bundle', async () => {
  // Minifying the driver would take most of this check's time.
  const { errors, warnings, modules } = await webpack('inside.cjs', { optimization: { minimize: false } });
  // The driver has warnings of its own, about its optional dependencies.
  const ours = warnings.filter(({ moduleName }) => !moduleName?.includes('node_modules/mongodb/'));
  assert.deepEqual([...errors, ...ours], []);
  assert.deepEqual(
    modules.filter(({ name }) => /npm\/binding\.js|\.node$/.test(name)),
    [],
  );
  await worksAlone('out/inside.cjs');
});

test('Bun', async () => {
  await run(join(app, 'node_modules/bun'), [process.execPath, 'install.js']);
  await works(join(app, 'node_modules/.bin/bun'), 'main.mjs');
});

test('a current Node, natively and in WebAssembly', async () => {
  const node = await fromCondaForge('nodejs', 'node');
  for (const runtime of RUNTIMES) await works('env', `MONGO_LOCKED_RUNTIME=${runtime}`, node, 'main.mjs');
});

test('installing the dependencies of a checkout builds nothing', async () => {
  const checkout = temporaryDirectory();
  await run(root, ['git', 'clone', root, checkout]);
  await run(checkout, ['npm', 'ci', '--no-audit', '--prefer-offline']);
  await install(checkout);
  assert.equal(existsSync(join(checkout, 'npm/dist')), false);
});
