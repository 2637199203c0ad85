// A call of `once`: its run, or the reason why it has none, and the value that it shares.

import { discard, nextId, port } from '../bridge/calls.js';
import type { Calls, Id, Success } from '../bridge/protocol.js';
import { skipped } from '../bridge/telemetry.js';
import { LockError } from '../common/error.js';
import * as read from './arguments.js';
import { type Caller, Grant } from './grant.js';
import { withHostZone } from './host-zone.js';
import { toJson } from './json.js';
import { enclosingGrants, takeTurn } from './turn.js';
import { isBusy, startWait } from './wait.js';

/** The calls of one client that wait for one job. A value's text leaves the addon for the first, and the rest parse that. */
interface Crowd {
  calls: number;
  value?: { token: number; json: string };
}

const crowds = new Map<string, Crowd>();

/** Takes the arguments of `once`. */
export async function runOnce(
  caller: Caller,
  name: unknown,
  options: unknown,
  work: unknown,
): Promise<object> {
  const lock = read.text(name, 'name');
  const { signal, remember, ...terms } = withHostZone(read.onceOptions(options, 'options'));
  const body = read.body(work);

  const [id, key] = [nextId(), `${caller.id} ${lock}`];
  const crowd = crowds.get(key) ?? { calls: 0 };
  crowds.set(key, crowd);
  crowd.calls++;
  let begun: ReturnType<Calls['beginOnce']> | 'busy';
  try {
    // What a function says takes the place of this time, once the body has given its result.
    const request = { ...terms, remember: typeof remember === 'function' ? '1s' : remember };
    const started = startWait([lock], 'beginOnce', [caller.id, lock, request, enclosingGrants()], id, signal);
    begun = started.finish(await started.outcome);
  } catch (error) {
    if (!isBusy(error, signal)) throw error;
    begun = 'busy';
  } finally {
    if (--crowd.calls === 0) crowds.delete(key);
  }

  if (!Array.isArray(begun)) {
    const shared = typeof begun === 'object' && readValue(crowd, lock, id, begun.token);
    const reason = shared ? 'done' : begun;
    skipped.publish({ lock, reason });
    return { ran: false, reason, ...shared };
  }

  const success: Success = {};
  const conclude = (value: unknown) => {
    if (terms.share) success.json = toJson(value, lock);
    if (typeof remember === 'function') success.remember = read.remembered(remember(value), { lock, value });
    return success;
  };
  const grant = new Grant(caller, id, begun);
  const value = await takeTurn(grant, { ...terms, isJob: true, conclude }, ([lease], attempt) =>
    body(lease, ...attempt),
  );
  if (success.json === undefined) return { ran: true, value };
  return { ran: true, value: JSON.parse(success.json), token: begun[0]?.[1] };
}

/** The caller's own copy of the value that the call `id` has found. */
function readValue(crowd: Crowd, lock: string, id: Id, token: number): { value: unknown; token: number } {
  try {
    if (crowd.value?.token !== token) crowd.value = { token, json: port().sharedValue(id) };
    return { value: JSON.parse(crowd.value.json), token };
  } catch (cause) {
    if (Object(cause).name !== 'SyntaxError') throw cause;
    const message = `lock ${JSON.stringify(lock)}: its shared value is not JSON; forget() drops it`;
    throw new LockError('INCOMPATIBLE', message, { lock });
  } finally {
    discard(id);
  }
}
