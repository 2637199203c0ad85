// A release, staged and then published to mock registries by a run that fails halfway and is repeated.

import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { addonName } from '../../scripts/binding.mjs';
import { WASM_MODULE } from '../../scripts/build.mjs';
import { standalone, temporaryDirectory } from '../rig/index.mjs';
import { cargoRegistry, npmRegistry } from './registries.mjs';
import { exampleRuns, newProject, root, run } from './support.mjs';

const REPOSITORY = 'https://git.invalid/owner/repository';
const script = (name, ...args) => [process.execPath, join(root, 'scripts', name), ...args];
const manifestIn = (...path) => JSON.parse(readFileSync(join(...path, 'package.json'), 'utf8'));

// These come from the workflow, so that staging notices if its matrix and package.json disagree.
const workflow = readFileSync(join(root, '.github/workflows/release.yml'), 'utf8');
const platforms = [...workflow.matchAll(/\{ platform: ([\w-]+)/g)].map(([, platform]) => platform).sort();
const platformPackages = platforms.map((platform) => `@mongo-locked/native-${platform}`);
const addon = await addonName();

function placeholders() {
  const binaries = temporaryDirectory();
  for (const platform of platforms) writeFileSync(join(binaries, `mongo-locked.${platform}.node`), platform);
  return binaries;
}

async function stage(binaries) {
  const out = temporaryDirectory();
  await run(root, script('stage-release.mjs', binaries, out, '--repository', REPOSITORY));
  return out;
}

test('staging fails without the binary of one platform', async () => {
  const binaries = placeholders();
  rmSync(join(binaries, 'mongo-locked.darwin-arm64.node'));
  await assert.rejects(stage(binaries), /Missing artifacts.*darwin/);
});

test('the npm packages are published once each, the main one last, and the example runs from them', async (t) => {
  const staged = await stage(placeholders());
  const { version, optionalDependencies, dependencies, scripts } = manifestIn(staged);
  assert.deepEqual(optionalDependencies, Object.fromEntries(platformPackages.map((name) => [name, version])));
  assert.deepEqual([dependencies, scripts], [undefined, undefined]);
  for (const directory of ['.', ...platforms.map((platform) => `platforms/${platform}`)]) {
    const { repository, publishConfig } = manifestIn(staged, directory);
    assert.deepEqual([repository.url, publishConfig], [`git+${REPOSITORY}.git`, { access: 'public' }]);
  }

  const registry = await npmRegistry(t);
  // With settings of its own, npm knows neither the developer's registries nor their credentials.
  const home = temporaryDirectory();
  writeFileSync(
    join(home, 'npmrc'),
    `${registry.url.replace('http:', '')}:_authToken=mock\nfetch-retries=0\n`,
  );
  const env = {
    npm_config_registry: registry.url,
    npm_config_userconfig: join(home, 'npmrc'),
    npm_config_globalconfig: join(home, 'none'),
    npm_config_cache: join(home, 'cache'),
    npm_config_update_notifier: 'false',
  };
  assert.equal(await run(home, ['npm', 'config', 'get', 'registry'], env), `${registry.url}\n`);
  const publish = () => run(home, script('publish.mjs', 'npm', staged), env);

  registry.isDown = true;
  await assert.rejects(publish(), /Cannot tell whether/);
  Object.assign(registry, { isDown: false, refuses: platformPackages[1] });
  await assert.rejects(publish(), /E403/);
  assert.deepEqual(registry.published, [platformPackages[0]]);
  registry.refuses = undefined;
  await publish();
  assert.deepEqual(registry.published, [...platformPackages, 'mongo-locked']);

  const project = newProject();
  await run(project, ['npm', 'install', '--no-audit', 'mongo-locked'], env);
  const modules = join(project, 'node_modules');
  const binariesInstalled = readdirSync(modules, { recursive: true }).filter((file) =>
    file.endsWith('.node'),
  );
  assert.deepEqual(binariesInstalled, [`@mongo-locked/native-${addon.split('.')[1]}/${addon}`]);
  for (const file of [`npm/dist/${WASM_MODULE}`, 'docs/reference/node.md']) {
    assert.ok(existsSync(join(modules, 'mongo-locked', file)), file);
  }
  assert.equal(existsSync(join(modules, 'mongo-locked/platforms')), false);

  // The real binary takes its placeholder's place only now, since npm would compress it at every step.
  cpSync(join(root, 'npm', addon), join(modules, binariesInstalled[0]));
  const server = await standalone();
  t.after(() => server.stop());
  await exampleRuns(project, server);
});

test('the crates are published once each, and a finished release can be run again', async (t) => {
  const workspace = temporaryDirectory();
  writeFileSync(join(workspace, 'Cargo.toml'), '[workspace]\nresolver = "3"\nmembers = ["crates/*"]\n');
  for (const [name, rest] of Object.entries({
    // This sorts ahead of its dependency, so the order of publishing cannot be that of the names.
    above: '[dependencies]\nbelow = { path = "../below", version = "=1.0.0", registry = "mock" }',
    below: '',
    unpublished: 'publish = false',
  })) {
    const crate = join(workspace, 'crates', name);
    mkdirSync(join(crate, 'src'), { recursive: true });
    writeFileSync(join(crate, 'src/lib.rs'), '');
    writeFileSync(
      join(crate, 'Cargo.toml'),
      `[package]\nname = "${name}"\nversion = "1.0.0"\nedition = "2024"\n${rest}`,
    );
  }

  const registry = await cargoRegistry(t);
  const env = {
    CARGO_HOME: temporaryDirectory(),
    CARGO_TARGET_DIR: join(workspace, 'target'),
    CARGO_NET_RETRY: '0',
    CARGO_REGISTRIES_MOCK_INDEX: `sparse+${registry.url}`,
    CARGO_REGISTRIES_MOCK_TOKEN: 'mock',
  };
  await run(workspace, ['cargo', 'generate-lockfile', '--offline'], env);
  const publish = () => run(workspace, script('publish.mjs', 'crates', 'mock'), env);

  registry.isDown = true;
  await assert.rejects(publish(), /Cannot tell whether/);
  Object.assign(registry, { isDown: false, refuses: 'above' });
  await assert.rejects(publish(), /403/);
  assert.deepEqual(registry.published, ['below']);
  registry.refuses = undefined;
  await publish();
  await publish();
  assert.deepEqual(registry.published, ['below', 'above']);
});
