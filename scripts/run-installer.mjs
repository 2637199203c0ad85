import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { basename } from 'node:path';

/**
 * Runs a program with all its output on stderr, since our callers' stdout may carry a protocol.
 *
 * @param {string} program
 * @param {string[]} args
 * @param {import('node:child_process').SpawnOptions} [options]
 */
export async function runInstaller(program, args, options) {
  const [code, signal] = await once(spawn(program, args, { stdio: ['ignore', 2, 2], ...options }), 'exit');
  if (code !== 0) throw new Error(`${basename(program)} ended with ${signal ?? `exit code ${code}`}`);
}
