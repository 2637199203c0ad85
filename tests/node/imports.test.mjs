// The parts of npm/src import each other in one direction only. Between files, the linter's `noImportCycles` sees to that.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join, relative, sep } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const source = fileURLToPath(new URL('../../npm/src', import.meta.url));

/** What each folder, and each file outside a folder, may import. A part names only parts that are above it here. */
const MAY_IMPORT = {
  common: [],
  driver: ['common'],
  bridge: ['common', 'driver'],
  client: ['common', 'driver', 'bridge'],
  fence: ['common', 'bridge', 'client'],
  core: ['common', 'bridge', 'client', 'fence'],
  // The entry points go through `core`, where a second copy of the package gets the first one's exports.
  index: ['common', 'core'],
  nestjs: ['common', 'core'],
  testing: ['common', 'core'],
  cli: ['bridge'],
};

const partOf = (file) => file.split(sep)[0].replace(/\.[jt]s$/, '');

test('the parts are listed in an order in which none may import a later one', () => {
  const parts = Object.keys(MAY_IMPORT);
  assert.deepEqual(parts.toSorted(), readdirSync(source).map(partOf).sort());
  for (const [index, part] of parts.entries()) {
    for (const other of MAY_IMPORT[part])
      assert.ok(parts.slice(0, index).includes(other), `${part}: ${other}`);
  }
});

test('no file imports from a part that its own may not, not even a type', () => {
  const strays = [];
  for (const file of readdirSync(source, { recursive: true }).filter((file) => file.endsWith('.ts'))) {
    // This finds a path in `import`, `export`, `import()` and `require()` alike.
    for (const [, path] of readFileSync(join(source, file), 'utf8').matchAll(/'(\.\.?\/[^']+)'/g)) {
      const imported = partOf(relative(source, join(source, file, '..', path)));
      if (!['..', partOf(file), ...MAY_IMPORT[partOf(file)]].includes(imported))
        strays.push(`${file}: ${path}`);
    }
  }
  assert.deepEqual(strays, []);
});
