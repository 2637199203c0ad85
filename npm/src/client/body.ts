// Runs a body under its leases, and knows which bodies a caller is inside.

import { AsyncLocalStorage } from 'node:async_hooks';
import { keepAlive, letExit } from '../bridge/calls.js';
import { type Id, type Success, toError } from '../bridge/protocol.js';
import { failed, traceBody } from '../bridge/telemetry.js';
import { describe } from '../common/thrown.js';
import type { Attempt } from '../common/types.js';
import { Lease } from './lease.js';
import type { Section } from './section.js';

interface RunningBody {
  section: Section;
  /** The schedule or the election that it belongs to. That is told to `giveUp` if its client closes without waiting. */
  runner: { readonly isStopping: boolean; giveUp(): void } | undefined;
}

/** The options of a call that matter once it has its locks. */
interface BodyOptions {
  reentrant?: boolean | 'wait';
  history?: boolean;
  /** It is a run of `once` or of a schedule. */
  isJob?: boolean;
  runner?: RunningBody['runner'];
  /** What to keep of the body's result. If this throws, the run has failed. */
  conclude?: (value: unknown) => Success;
}

const bodies = new AsyncLocalStorage<RunningBody[]>();

/** The running bodies that keep Node alive, since one may have nothing to wait for but its lease's signal. */
const awaited = new Set<RunningBody>();

/** The bodies that the caller is inside. A timer that a body set keeps the context after that body ends. */
export function enclosingBodies(): RunningBody[] {
  return bodies.getStore()?.filter(({ section }) => !section.isFinished) ?? [];
}

export function enclosingSections(): Id[] {
  return enclosingBodies().map(({ section }) => section.id);
}

export function inNoBody<T>(work: () => T): T {
  return bodies.run([], work);
}

/** Lets Node exit although bodies of this client still run. */
export function giveUpOnBodies(client: Id): void {
  for (const running of awaited) {
    if (running.section.clientId !== client) continue;
    stopAwaiting(running);
    running.runner?.giveUp();
  }
}

function stopAwaiting(running: RunningBody): void {
  if (awaited.delete(running)) letExit();
}

/** Runs `body` under the leases of a section, unless one has ended by now, and then releases. */
export async function runBody<T>(
  section: Section,
  { reentrant, history, isJob, runner, conclude }: BodyOptions,
  body: (leases: Lease[], attempt: [Attempt?]) => T,
): Promise<Awaited<T>> {
  const reason = section.stopReason();
  if (reason) return await section.refuse(reason);

  const leases = section.leases.map((lease, index) => new Lease(section, index, lease));
  const { attempt } = section;
  const ofTick: [Attempt?] = attempt ? [attempt] : [];
  const enclosing = reentrant === 'wait' ? [] : enclosingBodies();
  const running = { section, runner };
  awaited.add(running);
  keepAlive();
  try {
    const run = () => bodies.run([...enclosing, running], body, leases, ofTick);
    const value = await (traceBody.isWanted()
      ? traceBody(spanOf(leases, attempt), async () => await run())
      : run());
    const failure = await section.finish({ succeeded: conclude?.(value) ?? {} });
    if (failure) throw toError(failure, { value });
    return value;
  } catch (error) {
    if (!section.isFinished) await section.finish({ failed: history || attempt ? describe(error) : null });
    if (isJob) failed.publish({ lock: leases[0]?.name, token: leases[0]?.token, ...attempt, error });
    throw error;
  } finally {
    stopAwaiting(running);
  }
}

function spanOf(leases: Lease[], attempt: Attempt | undefined): object {
  return { locks: leases.map(({ name }) => name), tokens: leases.map(({ token }) => token), ...attempt };
}
