import { messageOf } from './ending.js';
import { LockError } from './error.js';
import { platformName } from './platform.js';
import type { Id } from './protocol.js';
import { warn } from './telemetry.js';
import type { Runtime } from './types.js';
import { loadWasm } from './wasm.js';

const RUNTIMES = ['native', 'wasm'] as const;

const FALLBACK =
  'Its WebAssembly build is used instead, whose leases do not renew while the event loop is blocked. ' +
  'Set MONGO_LOCKED_RUNTIME=wasm to choose that without this warning.';

/** See crates/mongo-locked-node/src/port.rs. */
export interface Port {
  open(wake: () => void): void;
  close(): void;
  send(id: Id, call: string, observed: boolean): void;
  receive(): string;
  answer(ask: Id, answer: string): void;
  controlTestStore(control: string): string;
  discard(id: Id): void;
  abandon(grant: Id): boolean;
  isHeld(grant: Id, index: number): boolean;
  holdsWithOthers(grant: Id, index: number): boolean;
  ending(grant: Id, index: number): string | null;
  keepAlive(alive: boolean): void;
}

export interface Addon {
  Port: new () => Port;
  check(call: string): string | null;
  doubtAboutDuration(text: string): string | null;
}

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

/** The binary that was built here or, failing that, the one in this platform's package. */
export function loadNative(): Addon & { runCommandLine(args: string[]): number } {
  const platform = platformName();
  const failures: string[] = [];
  for (const candidate of [`../mongo-locked.${platform}.node`, `mongo-locked-${platform}`]) {
    try {
      return require(candidate);
    } catch (error) {
      failures.push(`  ${candidate}: ${String((error as Error).message).split('\n')[0]}`);
    }
  }
  throw new Error(
    [
      `mongo-locked cannot load its binary for ${platform}.`,
      ...failures,
      `Run \`npm install --include=optional\` on this platform to get the package mongo-locked-${platform}.`,
      'If you use a bundler, mark mongo-locked as external.',
      'Where there is no such package, install Rust and then install mongo-locked from its git repository.',
    ].join('\n'),
  );
}
