// Uses the crates as a stranger would. Slow: it compiles the driver for each set of features.
// It packages the last commit, not the working tree.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { standalone, temporaryDirectory } from '../rig/index.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));
const scratch = temporaryDirectory();
const clone = join(scratch, 'clone');

// The target directory is fresh, because `cargo package` would reuse stale sources of the same version.
// Both checks share it, and with the same profile they share the driver.
const sharedBuild = { CARGO_TARGET_DIR: join(scratch, 'target'), CARGO_PROFILE_DEV_DEBUG: 'false' };

function run(program, args, cwd, env) {
  const stdio = ['ignore', 'pipe', 'inherit'];
  return execFileSync(program, args, {
    cwd,
    stdio,
    encoding: 'utf8',
    env: { ...process.env, ...sharedBuild, ...env },
  });
}

run('git', ['init', '--quiet', '--initial-branch=main', clone]);
run('git', ['pull', '--quiet', '--update-shallow', root, 'HEAD'], clone);

// The older edition, another name for the crate, and nothing else to depend on.
const MANIFEST = `
[package]
name = "stranger"
edition = "2021"

[dependencies]
locking = { package = "mongo-locked", git = "${pathToFileURL(clone)}", branch = "main" }

[dev-dependencies]
locking = { package = "mongo-locked", git = "${pathToFileURL(clone)}", branch = "main", features = ["testing"] }
`;

const PROGRAM = `
#![deny(warnings)]
use std::cell::RefCell;

#[locking::mongo_locked("order:{id}", crate = locking, ttl = 60, lease = lease)]
fn capture(id: u32, verb: RefCell<&str>) -> locking::Result<String> {
    assert!(std::env::args().len() == 1, "asked to panic");
    let holders = locking::Locks::builder().connect_blocking()?.inspect_blocking(lease.name())?.holders;
    // In this edition the temporary outlives the locals, and not the parameters.
    Ok([*verb.borrow(), lease.name(), &holders.len().to_string()].join(" "))
}

#[locking::mongo_locked(["audit", "day:{day}"], crate = locking)]
fn audit(day: u32, runs: &mut u32) {
    *runs += day;
}

#[test]
fn an_audit_is_skipped_during_an_outage() {
    let (store, mut runs) = (locking::testing::TestStore::new(), 0);
    locking::Locks::connect_blocking(store.uri()).unwrap().scope_blocking(|| {
        audit(1, &mut runs);
        store.outage(true);
        audit(2, &mut runs);
    });
    assert_eq!(runs, 1);
}

#[test]
fn a_second_digest_is_done_already() {
    #[locking::mongo_locked("digest", crate = locking, every = "1h")]
    fn digest() -> locking::Result<()> {
        Ok(())
    }

    let locks = locking::Locks::connect_blocking("memory://").unwrap();
    locks.scope_blocking(digest).unwrap();
    assert!(locks.scope_blocking(digest).unwrap_err().is_done());
}

fn main() {
    audit(1, &mut 0);
    match capture(42, RefCell::new("captured")) {
        Ok(receipt) => print!("{receipt}"),
        Err(error) => print!("{}", error.kind().code()),
    }
}
`;

test('a crate that depends on a git URL runs a locked function', async (t) => {
  const crate = join(scratch, 'stranger');
  mkdirSync(join(crate, 'src'), { recursive: true });
  writeFileSync(join(crate, 'Cargo.toml'), MANIFEST);
  writeFileSync(join(crate, 'src/main.rs'), PROGRAM);
  copyFileSync(join(clone, 'Cargo.lock'), join(crate, 'Cargo.lock'));
  run('cargo', ['build'], crate);
  assert.match(run('cargo', ['test'], crate), /2 passed/);

  const server = await standalone();
  t.after(() => server.stop());
  const output = (uri) => run('cargo', ['run', '--quiet'], crate, { MONGO_LOCKED_URI: uri });
  const panic = { MONGO_LOCKED_URI: server.uri('shop') };
  assert.throws(() => run('cargo', ['run', '--quiet', '--', 'panic'], crate, panic), { status: 101 });
  // The panic ended that process, but only after the release.
  assert.equal(output(server.uri('shop')), 'captured order:42 1');
  assert.equal(output(''), 'NOT_CONFIGURED');
});

test('cargo package verifies every published crate', () => {
  const { packages } = JSON.parse(run('cargo', ['metadata', '--no-deps', '--format-version=1'], clone));
  const published = packages.filter(({ publish }) => publish === null);
  assert.ok(published.some(({ name }) => name === 'mongo-locked'));
  run('cargo', ['package', ...published.map(({ name }) => `--package=${name}`)], clone);
  for (const { name, version } of published) {
    const manifest = join(sharedBuild.CARGO_TARGET_DIR, 'package', `${name}-${version}`, 'Cargo.toml');
    assert.match(readFileSync(manifest, 'utf8'), /^license = "MIT"$/m);
  }
});
