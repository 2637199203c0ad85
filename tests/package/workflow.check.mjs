import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fromCondaForge } from '../rig/conda.mjs';
import { root, run } from './support.mjs';

test('actionlint finds nothing in the release workflow', async () => {
  const actionlint = await fromCondaForge('actionlint', 'actionlint');
  assert.equal(await run(root, [actionlint, '.github/workflows/release.yml']), '');
});
