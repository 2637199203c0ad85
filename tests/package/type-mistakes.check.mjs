// The compiler words these messages, so `cargo test` leaves them out unless it is asked.

import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { WORKSPACE } from '../../scripts/workspace.mjs';

const root = fileURLToPath(new URL('../..', import.meta.url));

test('type errors in a locked function keep their recorded messages', () => {
  execFileSync('cargo', ['test', ...WORKSPACE, '--test', 'type-mistakes'], { cwd: root, stdio: 'inherit' });
});
