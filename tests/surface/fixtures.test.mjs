// The fixtures show that this build opens what a release has stored. An edited one would show nothing.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';

const fixtures = new URL('../fixtures/', import.meta.url);

test('no fixture has been edited or removed, and each has its line in fixtures.sha256', () => {
  const checksum = (file) =>
    createHash('sha256')
      .update(readFileSync(new URL(file, fixtures)))
      .digest('hex');
  const found = readdirSync(fixtures).map((file) => `${checksum(file)}  ${file}`);
  const listed = readFileSync(new URL('fixtures.sha256', import.meta.url), 'utf8')
    .trim()
    .split('\n');
  assert.deepEqual(found.sort(), listed.sort());
});
