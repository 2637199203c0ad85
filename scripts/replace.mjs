import { randomUUID } from 'node:crypto';
import { renameSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/**
 * Replaces a file under npm/ by renaming. Writing into it would show others half a file, and would crash the
 * processes that have a library loaded.
 *
 * @param {string} file
 * @param {(partial: string) => void} write Makes the new file at this path, which git ignores.
 */
export function replace(file, write) {
  const partial = fileURLToPath(new URL(`../npm/.${randomUUID()}.node`, import.meta.url));
  write(partial);
  renameSync(partial, file);
}
