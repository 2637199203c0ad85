import { spawn } from 'node:child_process';
import { existsSync, mkdtempSync, statfsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const RAM_DISK = '/dev/shm';
const ROOM_NEEDED = 4 * 2 ** 30;

let watchdog;

/** `spawn`, for a process that must not outlive this one. */
export function spawnWatched(program, args, options) {
  watchdog ??= startWatchdog();
  const child = spawn(program, args, options);
  tellWatchdog({ started: child.pid });
  // The system may give the id to a stranger.
  child.once('exit', () => tellWatchdog({ ended: child.pid }));
  return child;
}

/** A directory that is removed when this process ends. With `disk: false` it is in memory, if there is room. */
export function temporaryDirectory({ disk = true } = {}) {
  watchdog ??= startWatchdog();
  const directory = mkdtempSync(join(!disk && ramDiskHasRoom() ? RAM_DISK : tmpdir(), 'mongo-locked-rig-'));
  tellWatchdog({ directory });
  return directory;
}

function ramDiskHasRoom() {
  if (!existsSync(RAM_DISK)) return false;
  const { bavail, bsize } = statfsSync(RAM_DISK);
  return bavail * bsize >= ROOM_NEEDED;
}

function startWatchdog() {
  const child = spawn(process.execPath, [fileURLToPath(new URL('watchdog.mjs', import.meta.url))], {
    // Out of our process group, so that it survives a Ctrl-C.
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  child.unref();
  child.stdin.unref();
  return child;
}

function tellWatchdog(message) {
  watchdog.stdin.write(`${JSON.stringify(message)}\n`);
}
