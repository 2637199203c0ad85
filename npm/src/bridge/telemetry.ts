// Events and spans on `diagnostics_channel`, each in the async context of the caller that it is about.

import { type Channel, channel, tracingChannel } from 'node:diagnostics_channel';
import { type Context, inCleanContext, presentContext } from '../common/context.js';
import { type Event, type Id, toError } from './protocol.js';

const fromAddon = new Map<string, Channel>(
  ['acquired', 'busy', 'released', 'lost', 'renewalFailed'].map((name) => [
    name,
    channel(`mongo-locked:${name}`),
  ]),
);
export const skipped: Channel = channel('mongo-locked:skipped');
export const failed: Channel = channel('mongo-locked:failed');
export const traceWait: Trace = tracer('mongo-locked:wait');
export const traceBody: Trace = tracer('mongo-locked:body');

/** Kept only while somebody subscribes. */
const ofCalls = new Map<Id, Context>();
const ofLeases = new Map<string, Context>();

/** Whether the addon should send the events that come with every call. */
export function isObserved(): boolean {
  for (const { hasSubscribers } of fromAddon.values()) if (hasSubscribers) return true;
  return false;
}

export function rememberCaller(call: Id): void {
  ofCalls.set(call, presentContext());
}

export function forgetCaller(call: Id): void {
  ofCalls.delete(call);
}

/** Makes the present context that of the events about these leases, until the returned function is called. */
export function rememberHolder(
  client: Id,
  leases: [lock: string, token: number, ...unknown[]][],
): () => void {
  // A lease that is shared through `reentrant` stays with its first holder.
  const keys = leases.map(([lock, token]) => keyOf(client, lock, token)).filter((key) => !ofLeases.has(key));
  for (const key of keys) ofLeases.set(key, presentContext());
  return () => {
    for (const key of keys.splice(0)) ofLeases.delete(key);
  };
}

export function publish([name, fields, client, call]: Event): void {
  const target = fromAddon.get(name);
  if (fields.message !== undefined) warn(fields.message);
  else if (target?.hasSubscribers) {
    const ofCall = call === null ? undefined : ofCalls.get(call);
    const inContext = ofCall ?? ofLeases.get(keyOf(client, fields.lock, fields.token)) ?? inCleanContext;
    inContext(() => target.publish(fields.error ? { ...fields, error: toError(fields.error) } : fields));
  }
}

function keyOf(client: Id, lock: string | undefined, token: number | undefined): string {
  return `${client} ${token} ${lock}`;
}

interface Trace {
  <T>(fields: object, work: () => Promise<T>): Promise<T>;
  isWanted(): boolean;
}

function tracer(name: string): Trace {
  const tracing = tracingChannel(name);
  const parts = [tracing.start, tracing.end, tracing.asyncStart, tracing.asyncEnd, tracing.error];
  const trace = <T>(fields: object, work: () => Promise<T>) =>
    tracing.tracePromise(work, fields) as Promise<T>;
  return Object.assign(trace, { isWanted: () => parts.some((part) => part.hasSubscribers) });
}

export function warn(message: string): void {
  process.emitWarning(message, 'MongoLockedWarning');
}
