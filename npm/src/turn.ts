// A body's turn under its locks.

import { AsyncLocalStorage } from 'node:async_hooks';
import { keepAlive, letExit } from './bridge.js';
import type { Grant } from './grant.js';
import { type Id, toError } from './protocol.js';

interface Turn {
  client: Id;
  grant: Grant;
}

const turns = new AsyncLocalStorage<Turn[]>();

/** The bodies that the caller is inside. A timer that a body set keeps the context after that body ends. */
export function enclosingTurns(): Turn[] {
  return turns.getStore()?.filter(({ grant }) => !grant.isFinished) ?? [];
}

export function inNoTurn<T>(work: () => T): T {
  return turns.run([], work);
}

/** Runs `body` inside the `enclosing` turns, unless the grant has ended by now, and then releases. */
export async function takeTurn<T>(turn: Turn, enclosing: Turn[], body: () => T): Promise<Awaited<T>> {
  const { grant } = turn;
  const ending = grant.ending();
  if (ending) return await grant.refuse(ending);

  let value: Awaited<T>;
  // A body may have nothing to wait for but its lease's signal.
  keepAlive();
  try {
    value = await turns.run([...enclosing, turn], body);
  } catch (error) {
    await grant.finish(false);
    throw error;
  } finally {
    letExit();
  }
  const loss = await grant.finish(true);
  if (loss) throw toError(loss, { value });
  return value;
}
