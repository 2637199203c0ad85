// A call of `once`: its run, or the reason why it has none, and the value that it shares.

import { discard, nextId, port, type Returned } from '../bridge/calls.js';
import type { Id, Success } from '../bridge/protocol.js';
import { skipped } from '../bridge/telemetry.js';
import { errorAbout } from '../common/error.js';
import * as read from './arguments.js';
import { runBody } from './body.js';
import { withHostZone } from './host-zone.js';
import { toJson } from './json.js';
import { type Caller, Section } from './section.js';
import { startTake } from './take.js';

/** The calls of one client that wait for one job. A value's text leaves the addon for the first, and the rest parse that. */
interface Crowd {
  calls: number;
  value?: { token: number; json: string };
}

const crowds = new Map<string, Crowd>();

/** Takes the arguments of `once`. */
export async function runOnce(
  callerNow: () => Caller,
  name: unknown,
  options: unknown,
  work: unknown,
): Promise<object> {
  const lock = read.text(name, 'name');
  const { signal, remember, ...spec } = withHostZone(read.callOptions.once(options, 'options'));
  const body = read.body(work);

  const caller = callerNow();
  const [id, key] = [nextId(), `${caller.id} ${lock}`];
  const crowd = crowds.get(key) ?? { calls: 0 };
  crowds.set(key, crowd);
  crowd.calls++;
  let begun: Returned<'take'>;
  try {
    // What a function says takes the place of this time, once the body has given its result.
    const sent = { ...spec, remember: typeof remember === 'function' ? '1s' : remember };
    const started = startTake(id, caller.id, 'once', [lock], sent, signal);
    begun = started.finish(await started.outcome);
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
    if (spec.share) success.json = toJson(value, lock);
    if (typeof remember === 'function') success.remember = read.remembered(remember(value), { lock, value });
    return success;
  };
  const section = new Section(caller, id, begun, 'once');
  const value = await runBody(section, { ...spec, isJob: true, conclude }, ([lease], attempt) =>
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
    throw errorAbout(lock, 'INCOMPATIBLE', 'its shared value is not JSON; forget() drops it');
  } finally {
    discard(id);
  }
}
