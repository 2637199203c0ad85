// Lays out the npm packages of a release: `node scripts/stage-release.mjs BINARIES OUT`. Each
// `mongo-locked.PLATFORM.node` in BINARIES becomes OUT/mongo-locked-PLATFORM, and OUT/mongo-locked depends on them.
//
// The checkout's package.json cannot name them, because `npm ci` fails on a dependency that is not published yet.

import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compileTypeScript } from './build.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const [binaries, out] = process.argv.slice(2);
if (!binaries || !out) throw new Error('Usage: node scripts/stage-release.mjs BINARIES OUT');

const { scripts, devDependencies, ...manifest } = JSON.parse(
  readFileSync(join(root, 'package.json'), 'utf8'),
);
const { name, version, license } = manifest;
const platforms = readdirSync(binaries).flatMap((file) => /^mongo-locked\.(.+)\.node$/.exec(file)?.[1] ?? []);
if (platforms.length === 0) throw new Error(`There is no mongo-locked.PLATFORM.node in ${binaries}`);

for (const platform of platforms) {
  const [os, cpu, abi] = platform.split('-');
  const main = `${name}.${platform}.node`;
  const libc = os === 'linux' ? [abi === 'gnu' ? 'glibc' : abi] : undefined;
  const description = `The ${platform} binary of ${name}`;
  const binary = {
    name: `${name}-${platform}`,
    version,
    description,
    license,
    main,
    os: [os],
    cpu: [cpu],
    libc,
  };
  cpSync(join(binaries, main), join(stage(binary, ['LICENSE']), main));
}

await compileTypeScript();
const optionalDependencies = Object.fromEntries(
  platforms.map((platform) => [`${name}-${platform}`, version]),
);
stage({ ...manifest, files: ['npm/dist'], optionalDependencies }, ['LICENSE', 'README.md', 'npm/dist']);

/**
 * @param {{ name: string }} contents Of its package.json.
 * @param {string[]} paths What to copy from the checkout.
 */
function stage(contents, paths) {
  const directory = join(out, contents.name);
  mkdirSync(directory, { recursive: true });
  writeFileSync(join(directory, 'package.json'), `${JSON.stringify(contents, null, 2)}\n`);
  for (const path of paths) cpSync(join(root, path), join(directory, path), { recursive: true });
  return directory;
}
