import type { Locks } from '../common/locks.js';

export interface LocksService extends Locks {}

/** The application's client, as a class so that Nest can inject it by type. `LocksModule` closes it. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: The class is only a token, and is never instantiated.
export abstract class LocksService {}
