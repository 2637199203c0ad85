// Lays out the npm packages of a release: `node scripts/stage-release.mjs BINARIES OUT --repository URL`.
// BINARIES has a `mongo-locked.PLATFORM.node` for each of the `napi.targets` in package.json. Each becomes the
// package OUT/platforms/PLATFORM, and OUT itself becomes the main package, which depends on them.
//
// The checkout's package.json cannot name them, because `npm ci` fails on a dependency that is not published yet.

import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { compileTypeScript, WASM_MODULE } from './build.mjs';
import { buildWasm } from './wasm.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const { values, positionals } = parseArgs({
  options: { repository: { type: 'string' } },
  allowPositionals: true,
});
// Trusted publishing refuses a package whose `repository` is not the one that the workflow runs in.
if (positionals.length !== 2 || !values.repository || !URL.canParse(values.repository)) {
  throw new Error('Usage: node scripts/stage-release.mjs BINARIES OUT --repository URL');
}
const [binaries, out] = positionals.map((path) => resolve(path));
if (existsSync(out) && readdirSync(out).length > 0) throw new Error(`${out} is not empty.`);

await compileTypeScript();
await buildWasm();
if (!existsSync(join(root, 'npm/dist', WASM_MODULE))) {
  throw new Error(`A release needs the WebAssembly fallback, and npm/dist/${WASM_MODULE} was not built.`);
}

const { scripts, devDependencies, ...manifest } = JSON.parse(
  readFileSync(join(root, 'package.json'), 'utf8'),
);
manifest.files = manifest.files.filter((/** @type {string} */ path) => !path.endsWith('.node'));
manifest.repository = { type: 'git', url: `git+${values.repository.replace(/\.git$/, '')}.git` };
// A scoped package is private unless it says otherwise, and the platform packages inherit this.
manifest.publishConfig = { access: 'public' };

mkdirSync(out, { recursive: true });
writeFileSync(join(out, 'package.json'), `${JSON.stringify(manifest, null, 2)}\n`);
for (const path of ['LICENSE', 'README.md', ...manifest.files]) {
  cpSync(join(root, path), join(out, path), { recursive: true });
}

// This is imported late, because `compileTypeScript` installs it in a fresh clone.
const napi = new (await import('@napi-rs/cli')).NapiCli();
const layout = { cwd: out, npmDir: 'platforms' };
await napi.createNpmDirs(layout);
await napi.artifacts({ ...layout, outputDir: binaries });
for (const platform of readdirSync(join(out, 'platforms'))) {
  cpSync(join(root, 'LICENSE'), join(out, 'platforms', platform, 'LICENSE'));
}
// With these options it only checks the packages and adds the `optionalDependencies`. scripts/publish.mjs
// publishes them, in a job that installs none of these tools.
await napi.prePublish({ ...layout, skipOptionalPublish: true, ghRelease: false });
// `artifacts` also leaves a copy of each binary beside the main package.json.
for (const file of readdirSync(out)) if (file.endsWith('.node')) rmSync(join(out, file));
