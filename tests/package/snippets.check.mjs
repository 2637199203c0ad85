// Type-checks and runs every js and ts block of the manual. Open a block with "```js no_run" to only type-check it.

import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { replicaSet, standalone, temporaryDirectory } from '../rig/index.mjs';
import { pages } from './manual.mjs';
import { root, run } from './support.mjs';

const snippets = pages.flatMap(snippetsOf);

function snippetsOf(page) {
  const text = readFileSync(join(root, page), 'utf8');
  return [...text.matchAll(/^ *```(js|ts)\b(.*?)\n(.*?)^ *```/gms)].map((block) => {
    const [, language, mark, code] = block;
    const line = text.slice(0, block.index).split('\n').length;
    const name = `${page.replace(/^docs\/|\.md$/g, '').replaceAll('/', '-')}-line-${line}`;
    return { code, language, name, runs: mark !== ' no_run' };
  });
}

// The inner node_modules has this package, and the outer one has the driver and the types.
const outer = temporaryDirectory();
const project = join(outer, 'project');
mkdirSync(join(project, 'node_modules'), { recursive: true });
symlinkSync(join(root, 'node_modules'), join(outer, 'node_modules'));
symlinkSync(root, join(project, 'node_modules/mongo-locked'));

// Only a block with a transaction or a change stream may need more than a standalone server.
const [server, replicas] = await Promise.all([standalone(), replicaSet()]);
after(() => Promise.all([server.stop(), replicas.stop()]));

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

/** A program that runs a block. One that goes on serving must then stop by itself on SIGTERM. */
const runner = (name) => `
  await import('./out/${name}.mjs');
  if (process.listenerCount('SIGTERM') > 0) setTimeout(() => process.kill(process.pid), 300).unref();`;

describe('the blocks run', { concurrency: 3 }, () => {
  for (const { name, code } of snippets.filter(({ runs }) => runs)) {
    test(name, { timeout: 120_000 }, async () => {
      assert.doesNotMatch(code, /mongodb(\+srv)?:/, 'This block would reach a server that is not ours.');
      const env = {
        MONGO_LOCKED_URI: (/withTransaction|resumeToken/.test(code) ? replicas : server).uri(name),
        PORT: '0',
        // A reader's host may be anywhere, and this zone shows a cron expression that needs one of its own.
        TZ: 'Asia/Kolkata',
      };
      await run(project, [process.execPath, '--input-type=module', '--eval', runner(name)], env);
    });
  }
});
