import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { runInstaller } from '../scripts/run-installer.mjs';
import { root } from './checkout.mjs';

const here = join(root, 'bench');
const manifest = (directory) => JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8'));

/** The Node peers and etcd's client, as `[name, version]`. */
export const nodePeers = Object.entries(manifest(here).devDependencies);

export async function installPeers() {
  if (nodePeers.every(isInstalled)) return;
  await runInstaller('npm', ['ci', '--ignore-scripts', '--include=dev', '--no-dry-run'], { cwd: here });
}

function isInstalled([name, version]) {
  try {
    return manifest(join(here, 'node_modules', name)).version === version;
  } catch {
    return false;
  }
}

export async function build() {
  const cargo = (packages, feature) => {
    const selection = [...packages, 'mongo-locked-bench'].flatMap((name) => ['-p', name]);
    const args = ['build', '--release', ...selection, '--features', `mongo-locked-bench/${feature}`];
    return runInstaller('cargo', args, { cwd: root });
  };
  await runInstaller(process.execPath, [join(root, 'scripts/build.mjs'), '--wasm']);
  // With the addon's packages selected, the driver has the addon's features and is not compiled again.
  await cargo(['mongo-locked-node', 'mongo-locked-cli'], 'ours');
  await cargo([], 'peer');
}
