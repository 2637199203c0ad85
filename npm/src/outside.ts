import { callback } from './arguments.js';
import { inNoTurn } from './turn.js';

/**
 * Calls `fn` as if inside no body, and gives its result. Whatever it starts queues for a lock like a stranger.
 *
 * Use it where a body starts something that will serve others too: a shared queue or pool, a listener, a timer.
 * Their calls would otherwise inherit the body's context, and be taken for part of its work.
 */
export function outside<T>(fn: () => T): T {
  return inNoTurn(callback(fn, 'fn')) as T;
}
