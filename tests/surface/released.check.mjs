// What the release has published stays: its fixtures to the byte, and every line of its listings.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { COMMIT, requireCommit } from '../../scripts/released.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));

/** Each listing, and the lines that open its parts. A line must stay in its part, since many recur in others. */
const LISTINGS = {
  'npm/surface.txt': /^\/\/ .*|^export (?:declare )?(?:interface|class|type) \w+/,
  'tests/surface/rust.txt': /^impl.*|^pub \w+ \w+|^#\[mongo_locked\($/,
  'crates/mongo-locked-cli/tests/help.txt': /^\$ .*/,
};

/** The released lines that have given way to one that allows more. */
const WIDENED = new Map([
  [
    "import type { ConnectOptions, Locks } from './types.js';",
    "import type { ConnectOptions, Locks, Source } from './types.js';",
  ],
  ['reentrant?: boolean | undefined;', "reentrant?: boolean | 'wait' | undefined;"],
  [
    "export type OnceOptions = Omit<LockOptions, 'shared' | 'limit' | 'reentrant'> & ({",
    "export type OnceOptions = Omit<LockOptions, 'shared' | 'limit' | 'weight'> & ({",
  ],
  ...['acquireLock', 'extendLock'].map((method) => [
    `${method}(name: string, expireAt: Date | string, processId: string | number): Promise<boolean>;`,
    `${method}(name: string, expireAt: Date | string | number, processId: string | number): Promise<boolean>;`,
  ]),
]);

requireCommit();

test('the released fixtures are unchanged', () => {
  const released = git('ls-tree', '--name-only', COMMIT, 'tests/tests/stored/fixtures/').toString();
  for (const path of released.trim().split('\n')) {
    const current = readFileSync(join(root, 'tests/fixtures', basename(path)));
    assert.ok(current.equals(git('show', `${COMMIT}:${path}`)), `${basename(path)} has been edited`);
  }
});

for (const [path, opening] of Object.entries(LISTINGS)) {
  test(`${path} has lost nothing of the release`, () => {
    const released = entriesOf(git('show', `${COMMIT}:${path}`), opening);
    const current = new Set(entriesOf(readFileSync(join(root, path)), opening));
    assert.deepEqual(
      released.filter((entry) => !current.has(entry)),
      [],
    );
  });
}

/** Each line together with its part. Spacing is left out, since the help lines its columns up anew. */
function entriesOf(listing, opening) {
  let part = '';
  // An attribute belongs to the item after it.
  const lines = listing.toString().replace(/^(#\[.*\])\n(?=(?:#\[.*\n)*(pub \w+ \w+))/gm, '$2 $1\n');
  return lines.match(/.+/g).map((spaced) => {
    const line = spaced.trim().replace(/\s+/g, ' ');
    part = spaced.match(opening)?.[0] ?? part;
    return `${part}: ${WIDENED.get(line) ?? line}`;
  });
}

function git(...args) {
  return execFileSync('git', args, { cwd: root });
}
