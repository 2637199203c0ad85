import { test } from 'node:test';
import { fromCondaForge } from '../rig/conda.mjs';
import { suitePasses } from './support.mjs';

test('a current Node passes the whole suite, natively and in WebAssembly', async () => {
  const node = await fromCondaForge('nodejs', 'node');
  for (const way of ['native', 'wasm']) await suitePasses(node, way);
});
