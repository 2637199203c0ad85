import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../package/manual.mjs';
import { spawnChild } from '../rig/index.mjs';

export const PROCESSES = 4;

/** Starts processes that run a JavaScript block of a guide, by default the first, and then `more`. */
export function start(t, guide, { env, block = 0, edit = (code) => code, more = '', processes = PROCESSES }) {
  const page = readFileSync(join(root, `docs/guides/${guide}.md`), 'utf8');
  const [, code] = [...page.matchAll(/^```js\n(.*?)^```/gms)][block];
  return Array.from({ length: processes }, () => {
    const args = ['--input-type=module', '--eval', edit(code) + more];
    const child = spawnChild(process.execPath, args, { cwd: root, env });
    t.after(() => child.process.kill('SIGKILL'));
    return child;
  });
}
