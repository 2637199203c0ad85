// Has @napi-rs/cli generate the addon's loader and its TypeScript declarations.
//
// `napi build` would do this too, but it passes `--target` to cargo, which then compiles every dependency a
// second time in another directory. So we run cargo ourselves and call the steps that follow it.

import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ADDON_CRATE = 'mongo-locked-node';
/** These are committed in npm/, so that checking the types and staging a release need no addon build. */
export const BINDING_FILES = ['binding.js', 'binding.d.ts'];

const root = fileURLToPath(new URL('..', import.meta.url));
const { napi } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));

const HEADER = `// Generated from crates/${ADDON_CRATE} by \`npm run binding\`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated
`;

/** The name under which the loader looks for this machine's addon, such as `mongo-locked.darwin-arm64.node`. */
export async function addonName() {
  // A fresh clone loads this file before it has installed its tools.
  const { parseTriple } = await import('@napi-rs/cli');
  const host = execFileSync(process.env.RUSTC ?? 'rustc', ['--print', 'host-tuple'], { cwd: root });
  return `${napi.binaryName}.${parseTriple(String(host).trim()).platformArchABI}.node`;
}

/**
 * Writes the `BINDING_FILES` into `destination`.
 *
 * @param {string} outDir The addon's `OUT_DIR`, where its build.rs has `#[napi]` describe the exports.
 * @param {string} destination
 */
export async function generateBinding(outDir, destination) {
  const { generateTypeDef, writeJsBinding } = await import('@napi-rs/cli');
  const scratch = mkdtempSync(join(tmpdir(), 'mongo-locked-binding-'));
  try {
    // An editor that expands the macros appends the same descriptions again.
    const descriptions = new Set(readFileSync(join(outDir, ADDON_CRATE), 'utf8').split('\n'));
    writeFileSync(join(scratch, ADDON_CRATE), [...descriptions].join('\n'));
    const { dts, exports } = await generateTypeDef({
      typeDefDir: scratch,
      cwd: root,
      dtsHeader: HEADER,
    });
    await writeJsBinding({
      platform: true,
      idents: exports,
      jsBinding: 'binding.js',
      binaryName: napi.binaryName,
      packageName: napi.packageName,
      // A release pins its platform packages exactly, so the loader need not change with every version.
      version: '',
      outputDir: scratch,
    });
    mkdirSync(destination, { recursive: true });
    writeFileSync(
      join(destination, 'binding.js'),
      HEADER + readFileSync(join(scratch, 'binding.js'), 'utf8'),
    );
    writeFileSync(join(destination, 'binding.d.ts'), dts);
  } finally {
    rmSync(scratch, { recursive: true });
  }
}
