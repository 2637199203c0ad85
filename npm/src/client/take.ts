// A call that waits for a lock, inside a span if anybody traces those.

import { type Arguments, discard, type Returned, StartedCall } from '../bridge/calls.js';
import type { Id, Method } from '../bridge/protocol.js';
import { traceWait } from '../bridge/telemetry.js';
import { enclosingSections } from './body.js';

/** Await the `outcome`, and give it to `finish`. */
interface Wait<T> {
  readonly outcome: Promise<unknown>;
  finish(outcome: unknown): T;
}

/** For a method that resumes, the one name is a handle. */
export function startTake(
  id: Id,
  client: Id,
  method: Method,
  names: string[],
  spec: object,
  signal: AbortSignal | undefined,
): Wait<Returned<'take'>> {
  // A handle is a credential, so it must not get into a span.
  const locks = method === 'resume' || method === 'runResumed' ? [] : names;
  return startWait(locks, 'take', [client, method, names, spec, enclosingSections()], id, signal);
}

export function startWait<Name extends 'take' | 'acquireLock'>(
  locks: string[],
  name: Name,
  args: Arguments<Name>,
  id: Id,
  signal: AbortSignal | undefined,
): Wait<Returned<Name>> {
  if (!traceWait.isWanted()) return new StartedCall(name, args, id, signal);
  const span = { locks, granted: false };
  let answer: Returned<Name>;
  const outcome = traceWait(span, async () => {
    const started = new StartedCall(name, args, id, signal);
    answer = started.finish(await started.outcome);
    span.granted = answer === true || Array.isArray(answer);
  });
  return { outcome, finish: () => answer };
}

/**
 * For a call whose slot of a rate has passed on the way here, as it does while the process is paused or busy. Ask `startInTime`
 * after this too, and let no `await` come between its yes and the caller's code.
 */
export async function awaitTurn(id: Id, signal: AbortSignal | undefined): Promise<void> {
  if (signal?.aborted) discard(id);
  const started = new StartedCall('awaitTurn', id, id, signal);
  started.finish(await started.outcome);
}
