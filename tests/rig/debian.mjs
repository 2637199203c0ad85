import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { runInstaller } from '../../scripts/run-installer.mjs';
import { temporaryDirectory } from './cleanup.mjs';

/**
 * The path of a program from a package of Debian or Ubuntu. That is only unpacked, into a directory that goes when this process
 * ends, so it needs no root and starts no service.
 */
export async function fromDebian(name, program) {
  const cwd = temporaryDirectory();
  mkdirSync(join(cwd, 'lists/partial'), { recursive: true });
  const apart = ['-qq', '-o', `Dir::State::Lists=${cwd}/lists`, '-o', `Dir::Cache=${cwd}`];
  await runInstaller('apt-get', [...apart, 'update'], { cwd });
  await runInstaller('apt-get', [...apart, 'download', name], { cwd });
  await runInstaller('dpkg-deb', ['--extract', readdirSync(cwd).find((file) => file.endsWith('.deb')), cwd], {
    cwd,
  });
  return join(cwd, 'usr/bin', program);
}
