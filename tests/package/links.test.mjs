// The manual's relative links and their anchors. This needs no build and no server.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { test } from 'node:test';
import { pages, root } from './manual.mjs';

function proseOf(page) {
  return readFileSync(join(root, page), 'utf8').replace(/^ *```.*?^ *```/gms, '');
}

/** The anchors that GitHub gives a page's headings. It numbers the repeats of one. */
function anchorsOf(page) {
  const anchors = new Set();
  for (const [, heading] of proseOf(page).matchAll(/^#+ (.+)/gm)) {
    const slug = heading
      .toLowerCase()
      .replace(/\]\(.*?\)|[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-');
    let anchor = slug;
    for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    anchors.add(anchor);
  }
  return anchors;
}

function linksOf(page) {
  return [...proseOf(page).matchAll(/(?:\]\(|^\[.+\]: |\b(?:src|href)=")([^\s)"]+)/gm)]
    .filter(([, target]) => !URL.canParse(target))
    .map(([, target]) => {
      const [file, anchor] = target.split('#');
      return { page, target, anchor, path: file ? posix.join(posix.dirname(page), file) : page };
    });
}

function leadsSomewhere({ path, anchor }) {
  if (path.startsWith('..') || !existsSync(join(root, path))) return false;
  return anchor === undefined || !path.endsWith('.md') || anchorsOf(path).has(anchor);
}

test('every relative link leads to a file, and to a heading if it names one', () => {
  const broken = pages.flatMap(linksOf).filter((link) => !leadsSomewhere(link));
  assert.deepEqual(
    broken.map(({ page, target }) => `${page}: ${target}`),
    [],
  );
});

test('the README links to every page', () => {
  const listed = new Set(['README.md', ...linksOf('README.md').map(({ path }) => path)]);
  assert.deepEqual(
    pages.filter((page) => !listed.has(page)),
    [],
  );
});
