// The loader and the declarations are generated from the Rust and committed, so they can fall behind it.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { BINDING_FILES } from '../../scripts/binding.mjs';
import { outputDirectory } from '../../scripts/build.mjs';

const npm = fileURLToPath(new URL('../../npm', import.meta.url));
// Git may have changed the line endings.
const read = (directory, file) => readFileSync(join(directory, file), 'utf8').replaceAll('\r\n', '\n');

for (const file of BINDING_FILES) {
  test(`${file} is current; if not, run \`npm run binding\``, () => {
    assert.equal(read(npm, file), read(outputDirectory('debug'), file));
  });
}

test('the declarations define every type that they name, as they would not for a Rust alias', () => {
  // The project's own settings skip declaration files, where an unknown type would silently become `any`.
  const tsc = join(npm, '../node_modules/typescript/bin/tsc');
  const args = [tsc, '--ignoreConfig', '--noEmit', '--strict', '--types', 'node', 'binding.d.ts'];
  const { status, stdout } = spawnSync(process.execPath, args, { cwd: npm, encoding: 'utf8' });
  assert.equal(status, 0, stdout);
});
