import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

/**
 * Where the scripts keep something that every checkout on this machine can use.
 *
 * @param {string} name
 */
export function cacheDirectory(name) {
  return resolve(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'mongo-locked', name);
}
