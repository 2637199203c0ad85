// A body's turn under its locks.

import { AsyncLocalStorage } from 'node:async_hooks';
import { keepAlive, letExit } from '../bridge/calls.js';
import { type Id, type Success, toError } from '../bridge/protocol.js';
import { failed, traceBody } from '../bridge/telemetry.js';
import { describe } from '../common/thrown.js';
import type { Attempt } from '../common/types.js';
import type { Grant } from './grant.js';
import { Lease } from './lease.js';

interface Turn {
  grant: Grant;
  runner: Runner | undefined;
}

/** The schedule or the election that a turn belongs to. */
export interface Runner {
  readonly isStopping: boolean;
  /** Its client has closed without waiting for the body. */
  giveUp(): void;
}

/** The options of a call that matter once it has its locks. */
interface Terms {
  reentrant?: boolean | 'wait';
  history?: boolean;
  /** It is a run of `once` or of a schedule. */
  isJob?: boolean;
  runner?: Runner;
  /** What to keep of the body's result. If this throws, the run has failed. */
  conclude?: (value: unknown) => Success;
}

const turns = new AsyncLocalStorage<Turn[]>();

/** The running bodies that keep Node alive, since one may have nothing to wait for but its lease's signal. */
const awaited = new Set<Turn>();

/** The bodies that the caller is inside. A timer that a body set keeps the context after that body ends. */
export function enclosingTurns(): Turn[] {
  return turns.getStore()?.filter(({ grant }) => !grant.isFinished) ?? [];
}

export function enclosingGrants(): Id[] {
  return enclosingTurns().map(({ grant }) => grant.id);
}

export function inNoTurn<T>(work: () => T): T {
  return turns.run([], work);
}

/** Lets Node exit although bodies of this client still run. */
export function giveUpOnTurns(client: Id): void {
  for (const turn of awaited) {
    if (turn.grant.clientId !== client) continue;
    stopAwaiting(turn);
    turn.runner?.giveUp();
  }
}

function stopAwaiting(turn: Turn): void {
  if (awaited.delete(turn)) letExit();
}

/** Runs `body` under a grant, unless that has ended by now, and then releases. */
export async function takeTurn<T>(
  grant: Grant,
  { reentrant, history, isJob, runner, conclude }: Terms,
  body: (leases: Lease[], attempt: [Attempt?]) => T,
): Promise<Awaited<T>> {
  const ending = grant.ending();
  if (ending) return await grant.refuse(ending);

  const leases = grant.leases.map((lease, index) => new Lease(grant, index, lease));
  const { attempt } = grant;
  const ofTick: [Attempt?] = attempt ? [attempt] : [];
  const fail = (error: unknown) => {
    if (isJob) failed.publish({ lock: leases[0]?.name, token: leases[0]?.token, ...attempt, error });
    return error;
  };
  const enclosing = reentrant === 'wait' ? [] : enclosingTurns();
  let value: Awaited<T>;
  let succeeded: Success;
  const turn = { grant, runner };
  awaited.add(turn);
  keepAlive();
  try {
    const run = () => turns.run([...enclosing, turn], body, leases, ofTick);
    value = await (traceBody.isWanted()
      ? traceBody(spanOf(leases, attempt), async () => await run())
      : run());
    succeeded = conclude?.(value) ?? {};
  } catch (error) {
    await grant.finish({ failed: history || attempt ? describe(error) : null });
    throw fail(error);
  } finally {
    stopAwaiting(turn);
  }
  const failure = await grant.finish({ succeeded });
  if (failure) throw fail(toError(failure, { value }));
  return value;
}

function spanOf(leases: Lease[], attempt: Attempt | undefined): object {
  return { locks: leases.map(({ name }) => name), tokens: leases.map(({ token }) => token), ...attempt };
}
