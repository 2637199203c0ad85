import { createRequire } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));

/** Imports the checkout's own package, whose name the package.json in this directory hides. */
export function importOurs() {
  const { resolve } = createRequire(new URL('../package.json', import.meta.url));
  return import(pathToFileURL(resolve('mongo-locked')));
}
