import { setTimeout } from 'node:timers';
import { type Failure, type Granted, toError, toPrevious } from '../bridge/protocol.js';
import { warn } from '../bridge/telemetry.js';
import type { Previous, Lease as PublicLease } from '../common/types.js';
import * as read from './arguments.js';
import { type Grant, isRefusal } from './grant.js';

const RECHECK_MS = 1000;

const unreleased = new FinalizationRegistry(abandonOnceUnused);

export class Lease implements PublicLease {
  readonly name: string;
  readonly token: number;
  readonly previous: Previous | null;
  readonly #grant: Grant;
  readonly #storedName: string;
  readonly #index: number;
  #isBare = false;
  #released: Promise<Failure | null> | undefined;
  #detached: Promise<string> | undefined;

  /** The lease of a body, whose end releases it. */
  constructor(grant: Grant, index: number, [name, token, previous, , storedName]: Granted) {
    this.#storedName = storedName;
    this.name = name;
    this.token = token;
    this.previous = toPrevious(previous);
    this.#grant = grant;
    this.#index = index;
  }

  /** A lease that its holder must release. */
  static bare(grant: Grant, granted: Granted): Lease {
    const lease = new Lease(grant, 0, granted);
    lease.#isBare = true;
    unreleased.register(lease, { grant, name: lease.name }, lease);
    return lease;
  }

  /** Whether `lease` is one of a shared lock or a semaphore. */
  static holdsWithOthers(lease: Lease): boolean {
    return lease.#grant.holdsWithOthers(lease.#index);
  }

  /** The name with the client's prefix. A fence goes by this, since clients with other prefixes may guard the same data. */
  static storedName(lease: PublicLease): string {
    return (lease as Lease).#storedName;
  }

  /** What the lease's signal would give as its reason, without asking for the signal on the body's behalf. */
  static loss(lease: PublicLease): Failure | undefined {
    return (lease as Lease).#grant.loss((lease as Lease).#index);
  }

  get isHeld(): boolean {
    return !this.#released && this.#grant.isHeld(this.#index);
  }

  get signal(): AbortSignal {
    return this.#grant.signal(this.#index);
  }

  async release(): Promise<void> {
    const failure = await this.#end();
    if (failure) throw toError(failure);
  }

  async detach(options?: unknown): Promise<string> {
    const { ttl = null } = read.detachOptions(options, 'options');
    this.#detached ??= this.#grant.detach(this.#index, this.name, ttl);
    try {
      return await this.#detached;
    } catch (error) {
      if (isRefusal(error)) this.#detached = undefined;
      throw error;
    } finally {
      if (this.#detached) await this.#end();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // Whoever called `release` has had its failure, and may have handled it.
    await (this.#released ?? this.release());
  }

  #end(): Promise<Failure | null> {
    if (this.#isBare) unreleased.unregister(this);
    this.#released ??= this.#isBare
      ? this.#grant.finish({ succeeded: {} })
      : this.#grant.releaseEarly(this.#index);
    return this.#released;
  }
}

/** Nobody can release a collected lease. But whoever listens to its signal still works under it. */
function abandonOnceUnused({ grant, name }: { grant: Grant; name: string }): void {
  if (grant.hasListeners()) {
    setTimeout(abandonOnceUnused, RECHECK_MS, { grant, name }).unref();
    return;
  }
  const message = `lock ${JSON.stringify(name)}: a lease was discarded without release(), and is left to expire`;
  if (grant.abandon(name, message)) warn(message);
}
