import { join } from 'node:path';
import { runInstaller } from '../../scripts/run-installer.mjs';
import { temporaryDirectory } from './cleanup.mjs';

/** The path of a program from conda-forge, in a directory that goes when this process ends. */
export async function fromCondaForge(spec, program) {
  const prefix = join(temporaryDirectory(), program);
  const channel = ['--override-channels', '--channel', 'conda-forge'];
  await runInstaller('micromamba', ['create', '--yes', '--quiet', ...channel, '--prefix', prefix, spec]);
  return join(prefix, 'bin', program);
}
