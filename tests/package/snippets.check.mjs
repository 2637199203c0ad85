// Type-checks every js and ts block of the docs, and runs those of the pages that a Node user starts from.

import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { standalone, temporaryDirectory } from '../rig/index.mjs';
import { root, run } from './support.mjs';

const RUN = [
  'README.md',
  'docs/node.md',
  'docs/application.md',
  'docs/testing.md',
  'docs/leaders.md',
  'docs/shutdown.md',
  'docs/travel.md',
];

const pages = ['README.md', ...readdirSync(join(root, 'docs')).map((file) => `docs/${file}`)];
const snippets = pages.filter((page) => page.endsWith('.md')).flatMap(snippetsOf);

function snippetsOf(page) {
  const text = readFileSync(join(root, page), 'utf8');
  return [...text.matchAll(/^ *```(js|ts)\n(.*?)^ *```/gms)].map(({ 1: language, 2: code, index }) => {
    const line = text.slice(0, index).split('\n').length;
    return { page, code, language, name: `${basename(page, '.md')}-line-${line}` };
  });
}

// The inner node_modules has this package, and the outer one has the driver and the types.
const outer = temporaryDirectory();
const project = join(outer, 'project');
mkdirSync(join(project, 'node_modules'), { recursive: true });
symlinkSync(join(root, 'node_modules'), join(outer, 'node_modules'));
symlinkSync(root, join(project, 'node_modules/mongo-locked'));

const server = await standalone();
after(() => server.stop());

for (const language of ['js', 'ts']) {
  test(`the ${language} blocks type-check`, async () => {
    const blocks = snippets.filter((snippet) => snippet.language === language);
    assert.ok(blocks.length > 0);
    const files = blocks.map(({ name }) => `${name}.m${language}`);
    for (const [index, file] of files.entries()) writeFileSync(join(project, file), blocks[index].code);
    const options =
      '--allowJs --checkJs --skipLibCheck --experimentalDecorators --types node --target es2022 --module nodenext --outDir out';
    const tsc = join(root, 'node_modules/typescript/bin/tsc');
    await run(project, [
      process.execPath,
      tsc,
      ...options.split(' '),
      '--strict',
      `${language === 'ts'}`,
      ...files,
    ]);
  });
}

// A block that names a server of its own would reach one that is not ours.
for (const { name } of snippets.filter(
  ({ page, code }) => RUN.includes(page) && !/mongodb(\+srv)?:/.test(code),
)) {
  test(`${name} runs`, { timeout: 120_000 }, async () => {
    await run(project, [process.execPath, `out/${name}.mjs`], { MONGO_LOCKED_URI: server.uri() });
  });
}
