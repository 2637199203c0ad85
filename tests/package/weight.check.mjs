// What the crate adds to an application that has chosen its driver's features. This resolves, and compiles nothing.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { temporaryDirectory } from '../rig/index.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));
const path = JSON.stringify(join(root, 'crates/mongo-locked'));

/** Each crate that a build compiles, as its name and version. */
function cratesOf(...dependencies) {
  const project = temporaryDirectory();
  const manifest = [
    '[package]',
    'name = "application"',
    'edition = "2024"',
    '[dependencies]',
    ...dependencies,
  ];
  mkdirSync(join(project, 'src'));
  writeFileSync(join(project, 'src/main.rs'), 'fn main() {}');
  writeFileSync(join(project, 'Cargo.toml'), manifest.join('\n'));
  copyFileSync(join(root, 'Cargo.lock'), join(project, 'Cargo.lock'));
  const args = ['tree', '--quiet', '--edges=normal,build', '--prefix=none'];
  const lines = execFileSync('cargo', args, { cwd: project, encoding: 'utf8' }).trim().split('\n');
  return [...new Set(lines.map((line) => line.split(' ', 2).join(' ')))];
}

for (const bson of ['bson-3', 'bson-2']) {
  test(`without default features it adds at most 25 crates to ${bson} with OpenSSL`, () => {
    const driver = `mongodb = { version = "3", default-features = false, features = ["${bson}", "compat-3-3-0", "openssl-tls"] }`;
    const before = cratesOf(driver);
    const after = cratesOf(driver, `mongo-locked = { path = ${path}, default-features = false }`);
    const added = after.filter((crate) => !before.includes(crate));
    assert.ok(added.length > 0 && added.length <= 25, `${added.length}: ${added}`);
    assert.deepEqual(
      added.filter((crate) => /^(bson|ring) |tls|ssl|aws-lc|hickory/.test(crate)),
      [],
    );
  });
}

test("by default it brings the driver's defaults", () => {
  const crates = cratesOf(`mongo-locked = { path = ${path} }`);
  assert.deepEqual(
    cratesOf('mongodb = "3"').filter((crate) => !crates.includes(crate)),
    [],
  );
});

// CI builds without them, so nothing else there would notice their loss.
test('the command line, the addon and the feature `batteries` bring AWS authentication', () => {
  for (const selection of [
    ['mongo-locked-cli'],
    ['mongo-locked-node'],
    ['mongo-locked', '--features=batteries'],
  ]) {
    const args = ['tree', '--quiet', '--edges=normal', '--format={p} {f}', '--package', ...selection];
    assert.match(execFileSync('cargo', args, { cwd: root, encoding: 'utf8' }), / mongodb v.*\baws-auth\b/);
  }
});
