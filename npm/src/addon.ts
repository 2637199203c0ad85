import { platformName } from './platform.js';
import type { Id } from './protocol.js';

/** See crates/mongo-locked-node/src/port.rs. */
export interface Port {
  open(wake: () => void): void;
  close(): void;
  send(id: Id, call: string, observed: boolean): void;
  receive(): string;
  discard(id: Id): void;
  abandon(grant: Id): boolean;
  isHeld(grant: Id, index: number): boolean;
  holdsWithOthers(grant: Id, index: number): boolean;
  ending(grant: Id, index: number): string | null;
  keepAlive(alive: boolean): void;
}

interface Addon {
  Port: new () => Port;
  runCommandLine(args: string[]): number;
  check(call: string): string | null;
  doubtAboutDuration(text: string): string | null;
}

let loaded: Addon | undefined;

/** The binary is loaded on first use, so an import costs little. */
export function loadAddon(): Addon {
  loaded ??= findAddon();
  return loaded;
}

/** The binary that was built here or, failing that, the one in this platform's package. */
function findAddon(): Addon {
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
