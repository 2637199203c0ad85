// The default client's methods for leaders and for leases that travel, as functions.

import { defaultClient, defaultConnect } from './connections.js';
import { onDefault } from './default.js';
import { connected } from './forward.js';
import { startElection } from './runner.js';
import type { Locks } from './types.js';

/** Runs `body` whenever this process leads. See {@link Locks.elect}. */
export const elect: Locks['elect'] = (...args: unknown[]) => startElection(args, defaultConnect());

/** Gives a lock's state now, and whenever its holders change. See {@link Locks.watch}. */
export const watch: Locks['watch'] = async function* watch(name, options) {
  yield* (await connected([name, options], defaultClient())).watch(name, options);
};

/** Takes over a lease that was detached. See {@link Locks.resume}. */
export const resume: Locks['resume'] = onDefault('resume');
