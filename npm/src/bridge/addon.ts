// The addon: the native one wherever it loads, and otherwise its WebAssembly build.

import { LockError } from '../common/error.js';
import { messageOf } from '../common/thrown.js';
import type { Runtime } from '../common/types.js';
import { type Addon, loadNative } from './native.js';
import { warn } from './telemetry.js';

const RUNTIMES = ['native', 'wasm'] as const;

const FALLBACK =
  'Its WebAssembly build is used instead, whose leases do not renew while the event loop is blocked. ' +
  'Set MONGO_LOCKED_RUNTIME=wasm to choose that without this warning.';

let loaded: { addon: Addon; runtime: Runtime } | undefined;

/** It is loaded on first use, so an import costs little. */
export function loadAddon(): Addon {
  loaded ??= choose();
  return loaded.addon;
}

export function runtime(): Runtime {
  loaded ??= choose();
  return loaded.runtime;
}

function loadWasm(): Addon {
  const wasm: typeof import('./wasm.js') = require('./wasm.js');
  return wasm.loadWasm();
}

function choose(): { addon: Addon; runtime: Runtime } {
  const forced = process.env.MONGO_LOCKED_RUNTIME?.trim().toLowerCase();
  if (forced && forced !== 'native' && forced !== 'wasm') {
    const given = JSON.stringify(forced.slice(0, 40));
    throw new LockError('INVALID_ARGUMENT', `MONGO_LOCKED_RUNTIME must be native or wasm, not ${given}`);
  }
  const problems: string[] = [];
  for (const runtime of forced === 'native' || forced === 'wasm' ? ([forced] as const) : RUNTIMES) {
    try {
      const addon = runtime === 'native' ? loadNative() : loadWasm();
      if (problems.length > 0) warn(`${problems[0]}\n${FALLBACK}`);
      return { addon, runtime };
    } catch (error) {
      problems.push(messageOf(error));
    }
  }
  throw new LockError('INCOMPATIBLE', problems.join('\n'));
}
