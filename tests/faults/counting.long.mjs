// Shows that the seeded test of `wire/batch.rs` can fail. It plants mistakes in a scratch copy of the core, and expects the
// test to find each. The copy is built once, with a variable that switches one mistake on.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { before, test } from 'node:test';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Kept between runs, with its own build directory, so that no planted build is taken for a real one. */
const SCRATCH = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target', 'counting');

/** Each is an expression that occurs once in a file of `wire/`, and the wrong one to put in its place. */
const MISTAKES = {
  'one leave that is applied stands for all': ['modified == Some(writes.len())', 'modified > Some(0)'],
  'one leave that misses stands for all': ['modified == Some(0)', 'modified < Some(writes.len())'],
  "another client's leave is counted as ours": ['!record.bars(&leave.id)', 'true'],
  'a deleted document is left out of the count': [
    'surely_applied + deleted + doubtful.len()',
    'surely_applied + doubtful.len()',
  ],
  'leaves that the count does not settle have missed': [
    'if modified == Some(surely_applied) { Outcome::Missed } else { Outcome::Unclear }',
    'Outcome::Missed',
  ],
  'a leave that made a document has found its lease': ['None if created.contains(&index)', 'false'],
  'a general write that made a document has found its lease': [
    'change.expected_leases().next().is_some() && created.contains(&index)',
    'false',
  ],
  'a join that the read does not show has missed': [
    'let is_accounted_for = modified == Some(surely_applied)',
    'true',
  ],
  "a repeat's join is counted as ours": ['seq == change.seq', 'seq >= change.seq'],
  'the inserts that a step-down skipped have landed': ['count(&reply, "n") != Some(inserted)', 'false'],
  'the updates that a step-down skipped have landed': ['failure.error.is_transient()', 'false'],
  'an error in one statement for many locks is certain for all': ['Some(failure) if multi', 'false'],
  'a refused read means that the writes failed': ['Failure::doubtful(failure.error)', 'failure'],
  'the read need not show the write': ['Some(reply)', 'None'],
  'the counts hold despite a write concern error': [
    'reply.get_document("writeConcernError")',
    'reply.get_document("nothing")',
    'mod.rs',
  ],
};

/** A guard's pattern or a `let` before the expression only says which occurrence is meant. */
const CONTEXT = /^(let \w+ = |(None|Some\(\w+\)) if )?/;

function plant() {
  rmSync(join(SCRATCH, 'crates'), { recursive: true, force: true });
  for (const path of ['Cargo.lock', 'crates/mongo-locked-core', 'crates/mongo-locked-spec']) {
    cpSync(join(ROOT, path), join(SCRATCH, path), { recursive: true });
  }
  const manifest = readFileSync(join(ROOT, 'Cargo.toml'), 'utf8');
  writeFileSync(
    join(SCRATCH, 'Cargo.toml'),
    manifest.replace(/^members = \[[^\]]*\]/m, 'members = ["crates/*"]'),
  );
  for (const [name, [sound, wrong, file = 'batch.rs']] of Object.entries(MISTAKES)) {
    const path = join(SCRATCH, 'crates/mongo-locked-core/src/wire', file);
    const parts = readFileSync(path, 'utf8').split(sound);
    assert.equal(parts.length, 2, `${file} should have this once: ${sound}`);
    const [context] = CONTEXT.exec(sound);
    const isOn = `std::env::var("MISTAKE").is_ok_and(|name| name == "${name}")`;
    writeFileSync(
      path,
      parts.join(`${context}(if ${isOn} { ${wrong} } else { ${sound.slice(context.length)} })`),
    );
  }
}

/** The core alone needs no driver. Its other tests need a feature that the rest of the workspace turns on. */
function runWith(MISTAKE) {
  const args = ['test', '--workspace', '--features=fastrand/std', '--lib', 'wire::batch'];
  const env = { ...process.env, MISTAKE, CARGO_TARGET_DIR: join(SCRATCH, 'target') };
  return spawnSync('cargo', args, { cwd: SCRATCH, env, encoding: 'utf8', maxBuffer: Infinity });
}

before(plant);

test('the copy passes with no mistake switched on', () => {
  const { status, stdout, stderr } = runWith('');
  assert.equal(status, 0, stderr + stdout);
});

for (const name of Object.keys(MISTAKES))
  test(`it is caught if ${name}`, (t) => {
    const [finding] = /^SEED=.*/m.exec(runWith(name).stdout) ?? [];
    assert.ok(finding);
    t.diagnostic(finding);
  });
