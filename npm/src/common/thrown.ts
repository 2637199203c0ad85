// What was thrown, as text.

import { inspect } from 'node:util';

/** The core masks secrets and then keeps 1 KB. This leaves it room for whatever the masking takes out. */
const MAX_LENGTH = 65_536;
/** Of one error with all its causes. */
const MAX_ERRORS = 16;
const MAX_AGGREGATED = 3;

/** Anything can be thrown, even an object that throws when it is read. */
export function messageOf(error: unknown): string {
  try {
    const { message, name } = Object(error);
    const parts = [message, error, partsOf(error).length > 0 && name];
    return cut(parts.find((part) => typeof part === 'string' && part) ?? inspect(error));
  } catch {
    return 'an error that could not be read';
  }
}

/** The messages of an error and of its causes, since `fetch failed` alone helps nobody. */
export function describe(error: unknown, seen = new Set<unknown>()): string {
  let text = '';
  for (const link of chainOf(error, seen)) {
    const message = messageOf(link);
    // Many libraries put the cause's message at the end of their own.
    if (!`: ${text}`.endsWith(`: ${message}`)) text += text ? `: ${message}` : message;
    const parts = partsOf(link);
    const shown = parts
      .slice(0, MAX_AGGREGATED)
      .map((part) => describe(part, seen))
      .filter(Boolean);
    if (parts.length > shown.length) shown.push(`and ${parts.length - shown.length} more`);
    if (shown.length > 0) text += `: [${shown.join('; ')}]`;
  }
  return cut(text);
}

/** An error and then its causes, apart from those that have been `seen`. */
export function chainOf(error: unknown, seen = new Set<unknown>()): unknown[] {
  if (seen.has(error) || seen.size >= MAX_ERRORS) return [];
  seen.add(error);
  const cause = propertyOf(error, 'cause');
  return cause == null ? [error] : [error, ...chainOf(cause, seen)];
}

/** The errors of an `AggregateError`, from any realm. */
function partsOf(error: unknown): unknown[] {
  const errors = propertyOf(error, 'errors');
  return typeof propertyOf(error, 'stack') === 'string' && Array.isArray(errors) ? errors : [];
}

function propertyOf(error: unknown, key: string): unknown {
  try {
    return Object(error)[key];
  } catch {
    return undefined;
  }
}

/** A URL that the cut goes through is dropped, since without its `@` the core would not know its password for one. */
function cut(text: string): string {
  if (text.length <= MAX_LENGTH) return text.toWellFormed();
  const kept = text.slice(0, MAX_LENGTH);
  const url = kept.lastIndexOf('://');
  return (url < 0 || /\s/.test(kept.slice(url)) ? kept : kept.slice(0, url)).toWellFormed();
}
