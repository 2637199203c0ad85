// The method decorators, and what they record for the module to find.

import { AsyncLocalStorage } from 'node:async_hooks';
import { Inject } from '@nestjs/common';
import { isObservable } from 'rxjs';
import type { Locks } from '../common/locks.js';
import type { Attempt, Lease, LockOptions, ScheduleOptions } from '../common/types.js';
import { LockError, read } from '../core.js';
import { LocksService } from './service.js';

type Names = string | readonly string[];

/** A method with `@Scheduled`. */
type ScheduledMethod = { key: string | symbol; name: string; options: ScheduleOptions };

/**
 * The property that has an instance's client. Each instance has its own, since several applications may share a class.
 * Nest prints this description when it cannot inject the property.
 */
const CLIENT = Symbol('LocksModule.forRoot(), which @Locked and @Scheduled need');

/** The prototypes that have either decorator, with their own scheduled methods. */
const decorated = new WeakMap<object, ScheduledMethod[]>();

/** The leases of each decorated method that the caller is inside, innermost first. */
const enclosing = new AsyncLocalStorage<(readonly Lease[])[]>();

/**
 * Runs a method of a controller or a provider under a lock, as `withLock` does. So it waits for ever unless a `wait`
 * says otherwise. The method must return a promise, and `currentLease` gives it its lease.
 *
 * @param name A name, a list of names, or a function that gives either from the method's arguments.
 */
export function Locked<Method extends (...args: never[]) => PromiseLike<unknown>>(
  name: Names | ((...args: Parameters<Method>) => Names),
  options?: LockOptions,
): (target: object, key: string | symbol, descriptor?: TypedPropertyDescriptor<Method>) => void {
  if (typeof name === 'string') read.text(name, 'name');
  else if (typeof name !== 'function') read.names(name, 'name');
  read.callOptions.lock(options, 'options');

  // The descriptor is optional in the type only so that Nest's applyDecorators accepts this function.
  return (target, key, descriptor = {}) => {
    register('@Locked', target, descriptor);
    const method = descriptor.value as Method;

    async function locked(this: { [CLIENT]?: Locks } | undefined, ...args: Parameters<Method>) {
      const locks = this?.[CLIENT];
      if (!locks) {
        throw new LockError(
          'NOT_CONFIGURED',
          `${labelOf(target, key)} has @Locked but no client: call it on an instance that Nest has finished creating, ` +
            'in an application that imports LocksModule.forRoot()',
        );
      }
      const names = typeof name === 'function' ? name(...args) : name;
      const run = (leases: readonly Lease[]) =>
        callWithLeases(leases, labelOf(target, key), () => Reflect.apply(method, this, args));
      return await (typeof names === 'string'
        ? locks.withLock(names, options, (lease) => run([lease]))
        : locks.withLock(names, options, run));
    }

    // Decorators that were applied earlier, such as @Post, have put their metadata on the function that this replaces.
    for (const entry of Reflect.getOwnMetadataKeys(method))
      Reflect.defineMetadata(entry, Reflect.getOwnMetadata(entry, method), locked);
    Object.defineProperties(locked, { name: { value: method.name }, length: { value: method.length } });
    descriptor.value = locked as unknown as Method;
  };
}

/**
 * Runs a method of a singleton once on every tick, in one of the application's replicas, as `schedule` does. The method
 * gets the lease and the attempt. Errors go to Nest's logger unless there is an `onError`.
 */
export function Scheduled(
  name: string,
  options: ScheduleOptions,
): <Method extends (lease: Lease, attempt: Attempt) => unknown>(
  target: object,
  key: string | symbol,
  descriptor?: TypedPropertyDescriptor<Method>,
) => void {
  read.text(name, 'name');
  read.callOptions.schedule(options, 'options');
  return (target, key, descriptor) => {
    register('@Scheduled', target, descriptor).push({ key, name, options });
  };
}

/**
 * Gives the lease of the innermost `@Locked` or `@Scheduled` method that the caller is inside, and throws if there is none.
 *
 * @param name Picks a lock of any enclosing method. A method that has several locks must give it.
 */
export function currentLease(name?: string): Lease {
  const methods = enclosing.getStore() ?? [];
  const [lease, another] =
    name === undefined ? (methods[0] ?? []) : [methods.flat().find((lease) => lease.name === name)];
  if (another) throw read.invalid('currentLease() needs a name in a method that has several locks');
  if (lease) return lease;
  const which = name === undefined ? '' : ` that has the lock ${JSON.stringify(name)}`;
  throw read.invalid(`currentLease() was called outside any @Locked or @Scheduled method${which}`);
}

/** @internal Calls a decorated method so that `currentLease` finds its leases. */
export async function callWithLeases(
  leases: readonly Lease[],
  label: string,
  call: () => unknown,
): Promise<unknown> {
  const result = await enclosing.run([leases, ...(enclosing.getStore() ?? [])], read.body(call));
  if (!isObservable(result)) return result;
  throw read.invalid(
    `${label} must not return an Observable, whose work would run after the release; return lastValueFrom() of it`,
  );
}

/** @internal Gives its client to an instance that Nest has not injected, as with `useFactory` and `useValue`. */
export function supplyClient(instance: object, locks: Locks): void {
  if (prototypesOf(instance).some((prototype) => decorated.has(prototype)))
    Reflect.set(instance, CLIENT, locks);
}

/** @internal As with Nest's own decorators, a method that overrides another does not inherit its schedule. */
export function jobsOf(instance: object): ScheduledMethod[] {
  const prototypes = prototypesOf(instance);
  return prototypes.flatMap((prototype, index) =>
    (decorated.get(prototype) ?? []).filter(
      ({ key }) => !prototypes.slice(0, index).some((subclass) => Object.hasOwn(subclass, key)),
    ),
  );
}

/** @internal */
export function labelOf(target: object, key: string | symbol): string {
  return `${target.constructor.name}.${String(key)}`;
}

/** Has Nest inject the client, so that an application without the module fails as it starts. */
function register(
  decorator: string,
  target: object,
  descriptor: PropertyDescriptor | undefined,
): ScheduledMethod[] {
  if (typeof target !== 'object' || typeof descriptor?.value !== 'function')
    throw read.invalid(`${decorator} goes on a method that is not static, and needs experimentalDecorators`);
  let jobs = decorated.get(target);
  if (!jobs) {
    jobs = [];
    decorated.set(target, jobs);
    Inject(LocksService)(target, CLIENT);
  }
  return jobs;
}

function prototypesOf(instance: object): object[] {
  const prototype: object | null = Object.getPrototypeOf(instance);
  return prototype ? [prototype, ...prototypesOf(prototype)] : [];
}
