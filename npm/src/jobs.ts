// The default client's methods for scheduled jobs, as functions.

import { defaultConnect } from './connections.js';
import { onDefault } from './default.js';
import { startSchedule } from './runner.js';
import type { Locks } from './types.js';

/** Runs `body` once on every tick, in one of the processes that call this. See {@link Locks.schedule}. */
export const schedule: Locks['schedule'] = (...args) => startSchedule(args, defaultConnect());

/** Reads a job's last runs. See {@link Locks.history}. */
export const history: Locks['history'] = onDefault('history');

/** Lets a job that is done run again. See {@link Locks.forget}. */
export const forget: Locks['forget'] = onDefault('forget');
