import { setTimeout } from 'node:timers';
import { type ErrorFields, type Granted, toError, withDates } from '../bridge/protocol.js';
import { warn } from '../bridge/telemetry.js';
import type { Previous, Lease as PublicLease } from '../common/types.js';
import * as read from './arguments.js';
import { isRefusal, type Section } from './section.js';

const RECHECK_MS = 1000;

const unreleased = new FinalizationRegistry(abandonOnceUnused);

export class Lease implements PublicLease {
  readonly name: string;
  readonly token: number;
  readonly previous: Previous | null;
  readonly #section: Section;
  readonly #storedName: string;
  readonly #index: number;
  readonly #isExclusive: boolean;
  #released: Promise<ErrorFields | null> | undefined;
  #detached: Promise<string> | undefined;

  constructor(section: Section, index: number, [name, token, previous, , storedName, isExclusive]: Granted) {
    this.name = name;
    this.token = token;
    this.previous = withDates<Previous | null>(previous);
    this.#section = section;
    this.#storedName = storedName;
    this.#isExclusive = isExclusive;
    this.#index = index;
    if (section.isBare) unreleased.register(this, { section, name }, this);
  }

  /** Whether `lease` is one of a shared lock or a semaphore. One that has been given back holds with nobody. */
  static holdsWithOthers(lease: Lease): boolean {
    return !lease.#isExclusive && !lease.#section.isFinished;
  }

  /** The name with the client's prefix. A fence goes by this, since clients with other prefixes may guard the same data. */
  static storedName(lease: PublicLease): string {
    return (lease as Lease).#storedName;
  }

  /** What the lease's signal would give as its reason, without asking for the signal on the body's behalf. */
  static loss(lease: PublicLease): ErrorFields | undefined {
    return (lease as Lease).#section.loss((lease as Lease).#index);
  }

  get isHeld(): boolean {
    return !this.#released && this.#section.isHeld(this.#index);
  }

  get signal(): AbortSignal {
    return this.#section.signal(this.#index);
  }

  async release(): Promise<void> {
    const failure = await this.#end();
    if (failure) throw toError(failure);
  }

  async detach(options?: unknown): Promise<string> {
    const { ttl = null } = read.detachOptions(options, 'options');
    this.#detached ??= this.#section.detach(this.#index, this.name, ttl);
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

  #end(): Promise<ErrorFields | null> {
    if (this.#section.isBare) unreleased.unregister(this);
    this.#released ??= this.#section.isBare
      ? this.#section.finish({ succeeded: {} })
      : this.#section.releaseEarly(this.#index);
    return this.#released;
  }
}

/** Nobody can release a collected lease. But whoever listens to its signal still works under it. */
function abandonOnceUnused({ section, name }: { section: Section; name: string }): void {
  if (section.hasListeners()) {
    setTimeout(abandonOnceUnused, RECHECK_MS, { section, name }).unref();
    return;
  }
  const message = `lock ${JSON.stringify(name)}: a lease was discarded without release(), and is left to expire`;
  if (section.abandon(name, message)) warn(message);
}
