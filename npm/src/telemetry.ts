import { type Channel, channel } from 'node:diagnostics_channel';
import { type EventFields, toError } from './protocol.js';

const acquired = channel('mongo-locked:acquired');
const busy = channel('mongo-locked:busy');
const released = channel('mongo-locked:released');
const lost = channel('mongo-locked:lost');
const renewalFailed = channel('mongo-locked:renewalFailed');
const channels: Record<string, Channel> = { acquired, busy, released, lost, renewalFailed };

/** Whether the addon should send the events that come with every call. */
export function isObserved(): boolean {
  return acquired.hasSubscribers || busy.hasSubscribers || released.hasSubscribers;
}

export function publish(event: string, fields: EventFields): void {
  const target = channels[event];
  if (fields.message !== undefined) warn(fields.message);
  else if (target?.hasSubscribers) {
    target.publish(fields.error ? { ...fields, error: toError(fields.error) } : fields);
  }
}

export function warn(message: string): void {
  process.emitWarning(message, 'MongoLockedWarning');
}

const warned = new Set<string>();

/** For a slip in code that may run a thousand times a second. */
export function warnOnce(topic: string, message: string): void {
  if (!warned.has(topic)) warn(message);
  warned.add(topic);
}
