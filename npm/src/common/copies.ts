// What the copies of this package in one process have in common. A bundler or a nested install makes such copies.
//
// The first copy of a version does the work of all the later ones, so nothing else has to know of them. Another version
// keeps to itself, since its code and its options may differ.

import { LockError } from './error.js';

/** Every version reads this, so it may gain fields but must lose none. */
interface Common {
  /** For each version, the exports of the first copy to offer them under a key. */
  exports: Map<string, Map<unknown, unknown>>;
  /** The version that has the default client. */
  defaultVersion?: string;
}

const { version }: { version: string } = require('../../../package.json');

// Jest gives each test file a global object of its own, and no test must inherit the clients of another file.
const COMMON = Symbol.for('mongo-locked');
if (!(COMMON in globalThis)) Object.defineProperty(globalThis, COMMON, { value: { exports: new Map() } });
const common: Common = Reflect.get(globalThis, COMMON);

/** Gives the exports that a copy of this version first offered under `key`, which are `own` if none has. */
export function firstCopyOf<T>(key: unknown, own: T): T {
  const offered = common.exports.get(version) ?? new Map<unknown, unknown>();
  common.exports.set(version, offered);
  if (!offered.has(key)) offered.set(key, own);
  return offered.get(key) as T;
}

/** Throws if another version has the default client. Two defaults could be in two places, and exclude nobody. */
export function claimDefaultClient(): void {
  common.defaultVersion ??= version;
  if (common.defaultVersion === version) return;
  throw new LockError(
    'INCOMPATIBLE',
    `this is mongo-locked ${version}, but version ${common.defaultVersion} has the default client of this process. ` +
      'Install a single version (`npm ls mongo-locked` shows who needs which), or use createLocks()',
  );
}
