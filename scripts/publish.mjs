// Publishes whatever part of a release is not out yet, so that a run that failed halfway can be repeated.
//
//   node scripts/publish.mjs npm DIRECTORY    the packages that stage-release.mjs laid out there
//   node scripts/publish.mjs crates REGISTRY  the workspace in the current directory, by cargo's name for a registry

import { execFileSync, spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { runInstaller } from './run-installer.mjs';

/** @param {string} staged */
async function publishPackages(staged) {
  const platforms = readdirSync(join(staged, 'platforms')).map((name) => join(staged, 'platforms', name));
  // The main package goes last, so that no install finds it without its binaries.
  for (const directory of [...platforms, staged]) {
    const { name, version } = JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8'));
    if (isOut(`${name}@${version}`, 'npm', ['view', '--prefer-online'], /\bE404\b/)) continue;
    // npm refuses a prerelease that has no tag of its own.
    const tag = version.includes('-') ? ['--tag', 'next'] : [];
    await runInstaller('npm', ['publish', directory, ...tag]);
  }
}

/** @param {string} registry */
async function publishCrates(registry) {
  const metadata = execFileSync('cargo', ['metadata', '--no-deps', '--format-version=1'], {
    encoding: 'utf8',
  });
  /** @type {{ name: string, version: string, publish: string[] | null }[]} */
  const crates = JSON.parse(metadata).packages;
  // Unless it is given a registry, `cargo info` answers from the workspace.
  const from = ['--registry', registry];
  const missing = crates
    .filter(({ publish }) => publish?.length !== 0)
    .filter(
      ({ name, version }) => !isOut(`${name}@${version}`, 'cargo', ['info', ...from], /could not find `/),
    );
  if (missing.length === 0) return;
  // `--workspace` would stop at a crate that is already out. Cargo still orders these by their dependencies,
  // and staging has already built them.
  const selection = missing.map(({ name }) => `--package=${name}`);
  await runInstaller('cargo', ['publish', ...from, '--locked', '--no-verify', ...selection]);
}

/**
 * Asks a registry for one version. A failure to get an answer is an error, and never taken for absence.
 *
 * @param {string} release `name@version`
 * @param {string} program
 * @param {string[]} args
 * @param {RegExp} absence What the program says when the registry has no such version.
 */
function isOut(release, program, args, absence) {
  const { status, stderr, error } = spawnSync(program, [...args, release], { encoding: 'utf8' });
  if (status === 0) console.error(`${release} is already published.`);
  else if (!absence.test(stderr))
    throw new Error(`Cannot tell whether ${release} is published:\n${error ?? stderr}`);
  return status === 0;
}

const [kind, argument] = process.argv.slice(2);
if (kind === 'npm' && argument) await publishPackages(resolve(argument));
else if (kind === 'crates' && argument) await publishCrates(argument);
else
  throw new Error(
    'Usage: node scripts/publish.mjs npm DIRECTORY, or node scripts/publish.mjs crates REGISTRY',
  );
