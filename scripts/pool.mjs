// Runs commands side by side, and prints the output of each in one piece.

import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { constants, setPriority, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/**
 * @typedef {object} Task
 * @property {string} name
 * @property {string[]} command Runs at the top of the checkout.
 * @property {NodeJS.ProcessEnv} [env] Adds to our own environment.
 * @property {number} minutes After so long the command is taken to hang. It is killed, and has failed.
 * @property {Lane} lane
 */

/**
 * What a task can bear beside it. Only the shared lane runs more than one of its tasks at a time.
 *
 * - `shared`: mostly waits, and can run beside anything.
 * - `heavy`: keeps a core busy and still depends on timing.
 * - `alone`: fails on a busy machine, so only idle tasks run beside it.
 * - `idle`: does not depend on timing, and gets the processor only when no other task wants it.
 *
 * @typedef {'shared' | 'heavy' | 'alone' | 'idle'} Lane
 */

const root = fileURLToPath(new URL('..', import.meta.url));

/**
 * Runs `width` tasks at a time, not counting the idle one.
 *
 * @param {Task[]} tasks
 * @param {number} width
 * @returns {Promise<string[]>} The names of those that failed.
 */
export async function runPool(tasks, width) {
  /** @type {string[]} */
  const failures = [];
  const waiting = new Set(tasks);
  /** @param {Lane} lane */
  const drain = async (lane) => {
    for (const task of waiting) {
      if (task.lane !== lane) continue;
      waiting.delete(task);
      if (!(await passes(task))) failures.push(task.name);
    }
  };
  const idle = drain('idle');
  await drain('alone');
  await Promise.all([
    idle,
    drain('heavy').then(() => drain('shared')),
    ...Array.from({ length: width - 1 }, () => drain('shared')),
  ]);
  return failures;
}

/** @param {Task} task */
async function passes({ name, command: [program = '', ...args], env, minutes, lane }) {
  const started = performance.now();
  // A file, because a pipe would stay open for as long as any process that a failed test has left behind.
  const directory = mkdtempSync(join(tmpdir(), 'mongo-locked-output-'));
  const file = join(directory, 'output');
  const output = openSync(file, 'a');
  // It stays in our session. Linux shares the processor evenly between sessions, whatever their priorities.
  const child = spawn(program, args, {
    cwd: root,
    env: { ...process.env, ...env },
    stdio: ['ignore', output, output],
  });
  closeSync(output);
  await once(child, 'spawn');
  const pid = /** @type {number} */ (child.pid);
  if (lane === 'idle') setPriority(pid, constants.priority.PRIORITY_LOW);

  let hung = false;
  const deadline = setTimeout(() => {
    hung = true;
    killTree(pid);
  }, minutes * 60_000);
  const [code] = await once(child, 'exit');
  clearTimeout(deadline);

  const verdict = hung ? 'HUNG, and was killed' : code === 0 ? 'passed' : 'FAILED';
  const seconds = Math.round((performance.now() - started) / 1000);
  console.log(`\n-- ${name}: ${verdict} after ${seconds} s\n${readFileSync(file, 'utf8').trimEnd()}`);
  rmSync(directory, { recursive: true, force: true });
  return code === 0;
}

/**
 * Spares a descendant that leads a session, as the rig's watchdog does, which has the test's directories to remove.
 *
 * @param {number} top
 */
function killTree(top) {
  const listing = spawnSync('ps', ['-A', '-o', 'pid=,ppid=,stat='], { encoding: 'utf8' }).stdout ?? '';
  const processes = listing.split('\n').map((line) => line.trim().split(/\s+/));
  const tree = [top];
  for (const member of tree) {
    for (const [pid, parent, state] of processes) {
      if (Number(parent) === member && !state?.includes('s')) tree.push(Number(pid));
    }
    try {
      process.kill(member, 'SIGKILL');
    } catch {
      // It has ended since the listing.
    }
  }
}
