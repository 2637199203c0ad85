import { existsSync, readdirSync, renameSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { exclusively } from '../../scripts/exclusively.mjs';
import { runInstaller } from '../../scripts/run-installer.mjs';
import { temporaryDirectory } from './cleanup.mjs';

const LIBRARY = join('faketime', 'libfaketimeMT.so.1');

/**
 * A wall clock that is `seconds` ahead, for the processes started with its `env`. Their monotonic clocks
 * stay true. They follow a `step` within two seconds.
 */
export async function skewedClock(seconds) {
  const file = join(temporaryDirectory(), 'offset');
  const step = (offset) => {
    writeFileSync(`${file}.next`, `${offset < 0 ? '' : '+'}${offset}\n`);
    renameSync(`${file}.next`, file);
  };
  step(seconds);
  const env = {
    LD_PRELOAD: await findFaketime(),
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_CACHE_DURATION: '1',
    // The name changed between releases.
    DONT_FAKE_MONOTONIC: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '1',
    FAKETIME_FORCE_MONOTONIC_FIX: '0',
    NO_FAKE_STAT: '1',
  };
  return { env, step };
}

/** The same for a mongod or mongos, without `step`. It needs the C compiler that Rust links with. */
export async function skewedServerClock(seconds) {
  const source = fileURLToPath(new URL('server-clock.c', import.meta.url));
  const library = join(temporaryDirectory(), 'server-clock.so');
  await runInstaller('cc', ['-shared', '-fPIC', `-DOFFSET=${seconds}`, '-o', library, source]);
  return { env: { LD_PRELOAD: library } };
}

/** `FAKETIME_LIB`, else the system's copy, else a cached one from conda-forge. */
async function findFaketime() {
  if (process.platform !== 'linux') throw new Error('Skewing a clock needs Linux and libfaketime');
  const multiarch = readdirSync('/usr/lib').filter((name) => name.includes('-linux-'));
  const directories = ['/usr/local/lib', '/usr/lib64', '/usr/lib', ...multiarch.map((m) => `/usr/lib/${m}`)];
  const installed = directories.map((directory) => join(directory, LIBRARY)).find(existsSync);
  return process.env.FAKETIME_LIB || installed || fromConda();
}

async function fromConda() {
  const prefix = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'mongo-locked', 'libfaketime');
  const library = join(prefix, 'lib', LIBRARY);
  const create = ['create', '--yes', '--override-channels', '--channel', 'conda-forge', 'libfaketime'];
  return exclusively(prefix, async () => {
    for (const conda of ['micromamba', 'mamba', 'conda']) {
      if (!existsSync(library)) await runInstaller(conda, [...create, '--prefix', prefix]).catch(() => {});
    }
    if (existsSync(library)) return library;
    throw new Error(
      'Could not get libfaketime. Install it (Debian and Fedora call it libfaketime), or put the path of ' +
        'libfaketimeMT.so.1 in FAKETIME_LIB, or install micromamba.',
    );
  });
}
