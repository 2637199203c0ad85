// A body's turn under its locks.

import { AsyncLocalStorage } from 'node:async_hooks';
import { keepAlive, letExit } from './bridge.js';
import { computed, failedWith } from './ending.js';
import { type Caller, Grant } from './grant.js';
import { Lease } from './lease.js';
import { type Granted, type Id, toError } from './protocol.js';
import { failed, traceBody } from './telemetry.js';
import type { Attempt } from './types.js';

interface Turn {
  client: Id;
  grant: Grant;
  hasTick: boolean;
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
  cron?: string;
  history?: boolean;
  share?: boolean;
  isResumed?: boolean;
  /** It is a run of `once` or of a schedule. */
  isJob?: boolean;
  runner?: Runner;
}

const turns = new AsyncLocalStorage<Turn[]>();

/** The running bodies that keep Node alive, since one may have nothing to wait for but its lease's signal. */
const awaited = new Set<Turn>();

/** The bodies that the caller is inside. A timer that a body set keeps the context after that body ends. */
export function enclosingTurns(): Turn[] {
  return turns.getStore()?.filter(({ grant }) => !grant.isFinished) ?? [];
}

export function inNoTurn<T>(work: () => T): T {
  return turns.run([], work);
}

/** Lets Node exit although bodies of this client still run. */
export function giveUpOnTurns(client: Id): void {
  for (const turn of awaited) {
    if (turn.client !== client) continue;
    stopAwaiting(turn);
    turn.runner?.giveUp();
  }
}

function stopAwaiting(turn: Turn): void {
  if (awaited.delete(turn)) letExit();
}

/** Runs `body` under what the call `id` was granted, unless that has ended by now, and then releases. */
export async function takeTurn<T>(
  caller: Caller,
  id: Id,
  granted: Granted[],
  { reentrant, cron, history, share, isResumed = false, isJob, runner }: Terms,
  body: (leases: Lease[], attempt: [Attempt?]) => T,
): Promise<Awaited<T>> {
  const grant = new Grant(caller, id, granted, { isResumed });
  const ending = grant.ending();
  if (ending) return await grant.refuse(ending);

  const leases = granted.map((lease, index) => new Lease(grant, index, lease));
  const [tick, attempt] = granted[0]?.[3] ?? [];
  const ofTick: [Attempt?] = attempt ? [{ tick: new Date(Number(tick)), attempt }] : [];
  const fail = (error: unknown) => {
    if (isJob) failed.publish({ lock: leases[0]?.name, token: leases[0]?.token, ...ofTick[0], error });
    return error;
  };
  const enclosing = reentrant === 'wait' ? [] : enclosingTurns();
  let value: Awaited<T>;
  const turn = { client: caller.id, grant, hasTick: tick !== undefined, runner };
  awaited.add(turn);
  keepAlive();
  try {
    const run = () => turns.run([...enclosing, turn], body, leases, ofTick);
    value = await (traceBody.isWanted()
      ? traceBody(describe(leases, ofTick), async () => await run())
      : run());
  } catch (error) {
    await grant.finish(history || cron ? failedWith(error) : { failed: null });
    throw fail(error);
  } finally {
    stopAwaiting(turn);
  }
  const failure = await grant.finish(share ? computed(value) : 'succeeded');
  if (failure) throw fail(toError(failure, { value }));
  return value;
}

function describe(leases: Lease[], [attempt]: [Attempt?]): object {
  return { locks: leases.map(({ name }) => name), tokens: leases.map(({ token }) => token), ...attempt };
}
