// Finds the decorated instances of an application, and starts their schedules.

import { Logger } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Locks } from '../common/locks.js';
import type { ErrorContext } from '../common/types.js';
import { read, reportOf } from '../core.js';
import { callWithLeases, jobsOf, labelOf, supplyClient } from './decorators.js';

const logger = new Logger('LocksModule');

export function supplyClients(modules: ModulesContainer, locks: Locks): void {
  for (const { instance } of instancesIn(modules)) supplyClient(instance, locks);
}

/** Starts every schedule or none, since one that is left running would keep a failed application's process alive. */
export function startSchedules(modules: ModulesContainer, locks: Locks): void {
  try {
    for (const { instance, key, name, options, label } of jobsIn(modules)) {
      const onError = options.onError ?? logFailuresOf(label);
      locks.schedule(name, { ...options, onError }, (lease, attempt) =>
        callWithLeases([lease], label, () =>
          Reflect.apply(Reflect.get(instance, key), instance, [lease, attempt]),
        ),
      );
    }
  } catch (error) {
    void locks.drain();
    throw error;
  }
}

function jobsIn(modules: ModulesContainer) {
  const jobs = instancesIn(modules).flatMap(({ instance, isSingleton }) =>
    jobsOf(instance).map((job) => ({ ...job, instance, isSingleton, label: labelOf(instance, job.key) })),
  );
  const byName = new Map<string, (typeof jobs)[number]>();
  for (const job of jobs) {
    if (!job.isSingleton) {
      throw read.invalid(
        `${job.label} has @Scheduled, so its class must be a singleton, but it is transient or request-scoped, ` +
          'or depends on a request-scoped provider',
      );
    }
    const first = byName.get(job.name) ?? job;
    if (first.instance.constructor !== job.instance.constructor || first.key !== job.key) {
      throw read.invalid(
        `${first.label} and ${job.label} both have @Scheduled(${JSON.stringify(job.name)}), so only one would run at each tick`,
      );
    }
    byName.set(job.name, first);
  }
  // An alias, or a class that two modules provide, shows the same decorator again.
  return jobs.filter(
    (job, index) =>
      index === jobs.findIndex(({ name, options }) => name === job.name && options === job.options),
  );
}

/** For a class that is not a singleton, Nest keeps a placeholder that has the right prototype. */
function instancesIn(modules: ModulesContainer): { instance: object; isSingleton: boolean }[] {
  return [...modules.values()]
    .flatMap(({ controllers, providers }) => [...controllers.values(), ...providers.values()])
    .filter(({ instance }) => typeof instance === 'object' && instance !== null)
    .map((wrapper) => ({
      instance: wrapper.instance as object,
      isSingleton: wrapper.isDependencyTreeStatic() && !wrapper.isTransient,
    }));
}

function logFailuresOf(label: string): (error: unknown, context: ErrorContext) => void {
  return (error, context) =>
    logger.error(reportOf(`The schedule of ${label}`, error, context), Object(error).stack);
}
