import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { exclusively } from './exclusively.mjs';
import { runInstaller } from './run-installer.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));

/** Installs the development dependencies unless they match the lock file. Safe to call concurrently. */
export async function ensureTools() {
  if (areInstalled()) return;
  await exclusively(join(root, 'node_modules'), async () => {
    if (areInstalled()) return;
    console.error('Installing the development tools');
    // An outer npm passes its flags down, so these undo `--omit=dev` and `--dry-run`, and keep `prepare`
    // from calling us again. On Windows npm is a batch file, which needs a shell.
    await runInstaller('npm', ['ci', '--ignore-scripts', '--include=dev', '--no-dry-run'], {
      cwd: root,
      shell: process.platform === 'win32',
    });
  });
}

function areInstalled() {
  const wanted = packagesIn('package-lock.json');
  try {
    // npm writes this record last, so an unfinished install has none, or half of one.
    const installed = packagesIn('node_modules/.package-lock.json');
    return Object.entries(wanted).every(([path, { version, optional }]) =>
      path in installed ? installed[path].version === version : optional || path === '',
    );
  } catch {
    return false;
  }
}

/**
 * @param {string} lockFile
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
function packagesIn(lockFile) {
  return JSON.parse(readFileSync(join(root, lockFile), 'utf8')).packages;
}
