import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';

/**
 * Gives the leader of some server processes half of the cores, and the others the rest. In production they do not share
 * a machine, and here a leader that shares a core with its followers waits for their work. Only Linux can do this.
 */
export async function separateLeader(leader, servers) {
  if (process.platform !== 'linux') return;
  const cores = await allowedCores();
  if (cores.length < 2) return;
  const half = Math.floor(cores.length / 2);
  for (const server of servers) {
    const share = server === leader ? cores.slice(0, half) : cores.slice(half);
    await promisify(execFile)('taskset', [
      '--all-tasks',
      '--cpu-list',
      '--pid',
      share.join(),
      `${server.pid}`,
    ]);
  }
}

/** In a container, their numbers need not begin at 0. */
async function allowedCores() {
  const [, list] = (await readFile('/proc/self/status', 'utf8')).match(/Cpus_allowed_list:\s*(\S+)/);
  return list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}
