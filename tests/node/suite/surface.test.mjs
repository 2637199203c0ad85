// Whatever is public must keep working, so a change to it has to show in a diff.
// After an intended one, run this file with UPDATE_SURFACE=1.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { posix } from 'node:path';
import { test } from 'node:test';

const listing = new URL('../../../npm/surface.txt', import.meta.url);

/** The declarations of `module` and of those that they name, without comments. */
function declarations(module, found = new Map()) {
  if (found.has(module)) return found;
  const text = readFileSync(new URL(`../../../npm/dist/${module}.d.ts`, import.meta.url), 'utf8');
  found.set(module, text.replace(/\/\*.*?\*\//gs, '').replace(/^\s*\n/gm, ''));
  for (const [, named] of text.matchAll(/from ['"](\..+)\.js['"]/g))
    declarations(posix.join(module, '..', named), found);
  return found;
}

test('the public surface is the one in surface.txt', () => {
  const exported = Object.keys(createRequire(import.meta.url)('mongo-locked')).sort();
  const sections = [['at run time', `${exported.join('\n')}\n`], ...declarations('index')];
  for (const entry of ['testing', 'nestjs']) {
    const exported = Object.keys(createRequire(import.meta.url)(`mongo-locked/${entry}`)).sort();
    const own = [...declarations(`${entry}/index`)].filter(([name]) => name.startsWith(entry));
    sections.push([`${entry} at run time`, `${exported.join('\n')}\n`], ...own);
  }
  const surface = sections.map(([name, text]) => `// ${name}\n${text}`).join('\n');
  if (process.env.UPDATE_SURFACE) writeFileSync(listing, surface);
  assert.equal(surface, readFileSync(listing, 'utf8'));
});
