import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root } from '../node/suite/support.mjs';
import { temporaryDirectory, WAYS } from '../rig/index.mjs';

export { root };

// A user's shell has neither the settings of the npm that started us nor the mark of node:test's children.
const shell = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(?!config_(registry|cache)$)|NODE_TEST_|MONGO_LOCKED_URI)/.test(name),
  ),
);

const suite = readdirSync(join(root, 'tests/node/suite'))
  .filter((file) => file.endsWith('.test.mjs'))
  .map((file) => join('tests/node/suite', file));

/** Runs a command in `cwd` and gives its standard output. Its error shows both streams. */
export async function run(cwd, command, env) {
  return (await runForBothStreams(cwd, command, env)).stdout;
}

/** The same, giving `{ stdout, stderr }`. */
export async function runForBothStreams(cwd, [program, ...args], env) {
  try {
    const options = { cwd, env: { ...shell, ...env }, maxBuffer: 2 ** 26, timeout: 30 * 60_000 };
    return await promisify(execFile)(program, args, options);
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`, { cause: error });
  }
}

/** An empty project outside the checkout. */
export function newProject() {
  const directory = temporaryDirectory();
  writeFileSync(join(directory, 'package.json'), '{ "private": true }');
  return directory;
}

/** Packs the package in `directory`, and gives the tarball's path and the files in it. */
export async function pack(directory, ...flags) {
  const destination = temporaryDirectory();
  const output = await run(directory, ['npm', 'pack', '--json', '--pack-destination', destination, ...flags]);
  const [{ filename, files }] = Object.values(JSON.parse(output));
  return { tarball: join(destination, filename), files: files.map(({ path }) => path) };
}

export function install(project, ...args) {
  return run(project, ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args]);
}

export const EXAMPLE_OUTPUT = /^available\ntrue\nlocked by \d+\ntrue\n$/;

/** With nothing on the PATH, so without Rust. */
export function runExample(project, uri) {
  cpSync(join(root, 'examples/node/three-functions.mjs'), join(project, 'example.mjs'));
  return runForBothStreams(project, [process.execPath, 'example.mjs'], { MONGO_LOCKED_URI: uri, PATH: '' });
}

export function countWarnings(stderr) {
  return stderr.match(/MongoLockedWarning/g)?.length ?? 0;
}

/** On the native addon, since the fallback would warn. */
export async function exampleRuns(project, server) {
  const { stdout, stderr } = await runExample(project, server.uri());
  assert.match(stdout, EXAMPLE_OUTPUT);
  assert.equal(countWarnings(stderr), 0, stderr);
  assert.match(await run(project, ['npx', '--no', '--', 'mongo-locked', '--version']), /^mongo-locked \d/);
}

/** Runs the addon's tests with `node`, on the build that is in the checkout. */
export async function suitePasses(node, way = 'native') {
  const report = await run(root, [node, '--test', '--test-reporter=tap', ...suite], WAYS[way]);
  assert.match(report, /^# pass [1-9]\d+\n# fail 0$/m);
}
