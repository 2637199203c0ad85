// A call that waits for a lock, inside a span if anybody traces those.

import { type Answer, type Arguments, StartedCall } from '../bridge/calls.js';
import type { Calls, Id } from '../bridge/protocol.js';
import { traceWait } from '../bridge/telemetry.js';
import { LockError } from '../common/error.js';

/** Await the `outcome`, and give it to `finish`. */
interface Wait<T> {
  readonly outcome: Promise<unknown>;
  finish(outcome: unknown): T;
}

export function startWait<Name extends keyof Calls>(
  locks: string[],
  name: Name,
  args: Arguments<Name>,
  id: Id,
  signal: AbortSignal | undefined,
): Wait<Answer<Name>> {
  if (!traceWait.isWanted()) return new StartedCall(name, args, id, signal);
  const span = { locks, granted: false };
  let finish: () => Answer<Name>;
  const outcome = traceWait(span, async () => {
    try {
      const started = new StartedCall(name, args, id, signal);
      const answer = started.finish(await started.outcome);
      span.granted = answer === true || Array.isArray(answer);
      finish = () => answer;
    } catch (error) {
      finish = () => {
        throw error;
      };
      if (!(name === 'beginOnce' && isBusy(error, signal))) throw error;
    }
  });
  return { outcome: outcome.catch(() => {}), finish: () => finish() };
}

/** The reason of a signal is passed on as it is, whatever it is. */
export function isBusy(error: unknown, signal: AbortSignal | undefined): boolean {
  return error instanceof LockError && error.code === 'BUSY' && error !== signal?.reason;
}
