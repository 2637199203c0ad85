// Turns the addon's numbered calls into promises, and keeps Node alive while one is pending.

import type { Port } from '../../binding.js';
import { onAbort } from '../common/abort.js';
import { inCleanContext } from '../common/context.js';
import { messageOf } from '../common/thrown.js';
import { cancel, checkSockets, links, serve, unlink } from '../driver/links.js';
import { loadAddon } from './addon.js';
import {
  type AsyncCalls,
  type Delivery,
  type Id,
  type Outcome,
  type Settings,
  type SyncCalls,
  toError,
} from './protocol.js';
import { forgetCaller, isObserved, publish, rememberCaller } from './telemetry.js';

export type Arguments<Name extends keyof AsyncCalls> = Parameters<AsyncCalls[Name]>[0];
export type Returned<Name extends keyof AsyncCalls> = ReturnType<AsyncCalls[Name]>;

const listeners = new Map<Id, (outcome: Outcome<never>) => void>();
const clients = new Set<Id>();
let loaded: Port | undefined;
let isOpen = false;
let lastId = 0;
let pending = 0;

export function port(): Port {
  loaded ??= new (loadAddon().Port)();
  return loaded;
}

function openPort(): Port {
  if (!isOpen) port().open(receive);
  isOpen = true;
  return port();
}

/** Jest would report an open port as a leaked handle, and the port would keep each test file's realm in memory. */
function closePortIfIdle(): void {
  if (!isOpen || pending > 0 || listeners.size > 0 || clients.size > 0 || links.size > 0) return;
  isOpen = false;
  port().close();
}

/** The port stays open for the client's events, until the client is discarded. */
export function createClient(id: Id, settings: Settings): void {
  callSync('create', [id, settings]);
  openPort();
  clients.add(id);
}

export function nextId(): Id {
  return ++lastId;
}

/** Starts a call that does not keep Node alive. */
export function send<Name extends keyof AsyncCalls>(
  id: Id,
  name: Name,
  args: Arguments<Name>,
  listener: (outcome: Outcome<Returned<Name>>) => void,
): void {
  const observed = isObserved();
  openPort().send(id, `{"${name}":${JSON.stringify(args)}}`, observed);
  if (observed) rememberCaller(id);
  listeners.set(id, listener);
}

/** Makes a call. Give an `id` to refer to what it produces. */
export async function call<Name extends keyof AsyncCalls>(
  name: Name,
  args: Arguments<Name>,
  id = nextId(),
): Promise<Returned<Name>> {
  const started = new StartedCall(name, args, id);
  return started.finish(await started.outcome);
}

/**
 * The two halves of `call`, which a signal can cancel. Calls that wait for a lock use it directly, since there
 * may be very many, and each further async function would cost every one of them some 800 bytes.
 */
export class StartedCall<Name extends keyof AsyncCalls> {
  /** Await this, and give it to `finish`. */
  readonly outcome: Promise<Outcome<Returned<Name>> | 'cancelled'>;
  readonly #signal: AbortSignal | undefined;
  #stopListening: (() => void) | undefined;

  constructor(name: Name, args: Arguments<Name>, id: Id, signal?: AbortSignal) {
    if (signal?.aborted) throw signal.reason;
    this.#signal = signal;
    this.outcome = new Promise((resolve) => {
      this.#stopListening =
        signal &&
        onAbort(signal, () => {
          discard(id);
          resolve('cancelled');
        });
      send(id, name, args, resolve);
      keepAlive();
    });
  }

  finish(outcome: Outcome<Returned<Name>> | 'cancelled'): Returned<Name> {
    letExit();
    this.#stopListening?.();
    // An abort between the reply and this line has discarded the section too.
    if (outcome === 'cancelled' || this.#signal?.aborted) throw this.#signal?.reason;
    // Made here, after the await, the error gets the stack of the callers that await it.
    if (outcome.Err) throw toError(outcome.Err);
    return outcome.Ok;
  }
}

export function callSync<Name extends keyof SyncCalls>(
  name: Name,
  args: Parameters<SyncCalls[Name]>[0],
): ReturnType<SyncCalls[Name]> {
  const outcome: Outcome<never> = JSON.parse(port().callSync(JSON.stringify({ [name]: args })));
  if (outcome.Err) throw toError(outcome.Err);
  return outcome.Ok;
}

let knownLimits: ReturnType<SyncCalls['limits']> | undefined;

/** The addon checks these exactly. Knowing them here keeps a far larger argument from being copied first. */
export function limits(): ReturnType<SyncCalls['limits']> {
  knownLimits ??= callSync('limits', null);
  return knownLimits;
}

/** Cancels a call, or lets go of what it produced. A section is released. */
export function discard(id: Id): void {
  listeners.delete(id);
  clients.delete(id);
  forgetCaller(id);
  port().discard(id);
  closePortIfIdle();
}

export function keepAlive(): void {
  if (pending === 0) openPort().keepAlive(true);
  pending++;
}

export function letExit(): void {
  if (--pending === 0) port().keepAlive(false);
  closePortIfIdle();
}

/** Acts on what the addon has to say. That belongs to no caller, not even to the one that opened the port. */
export function receive(): void {
  inCleanContext(() => {
    for (const delivery of collect()) {
      try {
        dispatch(delivery);
      } catch (error) {
        // The rest of the batch may have grants, which would be renewed for ever if nobody heard of them.
        process.nextTick(() => {
          throw error;
        });
      }
    }
    closePortIfIdle();
  });
}

/** If a batch does not arrive, as when memory runs out, its calls fail and the addon gives back what they were granted. */
function collect(): Delivery[] {
  try {
    return JSON.parse(port().receive());
  } catch (error) {
    const message = `a reply could not be delivered: ${messageOf(error)}`;
    const Err = { code: 'UNAVAILABLE', message, lock: null, holder: null, reason: null } as const;
    return callSync('recall', null).map((id) => [id, { Err }]);
  }
}

function dispatch([key, content]: Delivery): void {
  if (typeof key === 'number') {
    const listener = listeners.get(key);
    listeners.delete(key);
    forgetCaller(key);
    listener?.(content as Outcome<never>);
  } else if (key === 'event') publish(content);
  else if (key === 'ask') serve(...content, (answer) => port().answer(content[0], answer));
  else if (key === 'cancel') cancel(content);
  else if (key === 'check') checkSockets(...content);
  else unlink(content);
}
