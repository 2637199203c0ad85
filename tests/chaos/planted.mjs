// Shows that the chaos run can fail. It plants one bug at a time in a scratch copy of the source, builds
// that, and expects the checker to report a violation. Arguments pick bugs by name.

import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ensureTools } from '../../scripts/tools.mjs';
import { BUGS } from './bugs.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

/** Kept between runs, with its own build directory, so that no planted build is taken for a real one. */
const SCRATCH = join(TARGET, 'planted');

/** Whether a fault finds a bug is a matter of timing, so each bug gets a few short runs. */
const SEEDS = [1, 2, 3, 4, 5, 6, 7, 8];

function copySource() {
  const list = ['ls-files', '-z', '--cached', '--others', '--exclude-standard'];
  for (const directory of ['bench', 'crates', 'examples', 'npm', 'scripts', 'tests']) {
    rmSync(join(SCRATCH, directory), { recursive: true, force: true });
  }
  for (const file of execFileSync('git', list, { cwd: ROOT, encoding: 'utf8' }).split('\0')) {
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(SCRATCH, file));
  }
  if (!existsSync(join(SCRATCH, 'node_modules')))
    symlinkSync(join(ROOT, 'node_modules'), join(SCRATCH, 'node_modules'));
  // A copy of the compiled dependencies saves minutes.
  if (existsSync(join(TARGET, 'debug')) && !existsSync(join(SCRATCH, 'target'))) {
    const filter = (path) => !path.endsWith('incremental');
    cpSync(join(TARGET, 'debug'), join(SCRATCH, 'target', 'debug'), {
      recursive: true,
      preserveTimestamps: true,
      filter,
    });
  }
}

/** The summary's line on violations, from the first run that breaks the bug's rule. */
function hunt({ topology = 'replica-set', rule = 'exclusion', faults, calm }) {
  for (const seed of SEEDS) {
    const args = [
      ...(seed === SEEDS[0] ? [] : ['--no-build']),
      '--seed',
      seed,
      '--duration',
      '25s',
      '--topology',
      topology,
      '--faults',
      faults.join(),
      '--calm',
      calm,
    ];
    const { status, stdout } = spawnSync(process.execPath, ['tests/chaos/main.mjs', ...args], {
      cwd: SCRATCH,
      env: { ...process.env, CARGO_TARGET_DIR: join(SCRATCH, 'target') },
      stdio: ['ignore', 'pipe', 'inherit'],
      encoding: 'utf8',
    });
    if (status !== 0 && status !== 1) throw new Error(`The chaos run itself failed:\n${stdout}`);
    const violations = new RegExp(`^Violations +(.*${rule}.*)$`, 'm').exec(stdout)?.[1];
    if (violations) return `caught in run ${seed}: ${violations}`;
  }
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BUGS);
if (!names.every((name) => Object.hasOwn(BUGS, name))) {
  console.error(`Usage: node tests/chaos/planted.mjs [${Object.keys(BUGS).join('] [')}]`);
  process.exit(2);
}
await ensureTools();
copySource();
for (const name of names) {
  const bug = BUGS[name];
  const file = join(SCRATCH, bug.file);
  const sound = readFileSync(file, 'utf8');
  if (!sound.includes(bug.replace)) throw new Error(`${bug.file} no longer has: ${bug.replace}`);
  writeFileSync(
    file,
    sound.replace(bug.replace, () => bug.with),
  );
  const verdict = hunt(bug);
  writeFileSync(file, sound);
  console.log(`${name}: ${verdict ?? 'NOT CAUGHT'}`);
  if (!verdict) process.exitCode = 1;
}
