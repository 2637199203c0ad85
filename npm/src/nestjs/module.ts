// Gives an application its client, and ties that to the application's life.

import type { DynamicModule, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import { APP_INTERCEPTOR, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Locks } from '../common/locks.js';
import type { ConnectOptions, Duration, Source } from '../common/types.js';
import { createLocks, read } from '../core.js';
import { startSchedules, supplyClients } from './discovery.js';
import { interceptorFor } from './interceptor.js';
import { LocksService } from './service.js';
import { Shutdown } from './shutdown.js';

/** Where the locks are, the client's settings, and how long a shutdown may take. */
export interface LocksModuleOptions extends ConnectOptions {
  /** As for `connect`. By default it is the URI in `MONGO_LOCKED_URI`. */
  source?: Source | undefined;
  /** Both limits count only the time that this module waits. */
  shutdown?:
    | {
        /** How long requests and jobs under way get before their leases are signalled, by default 20 s. */
        grace?: Duration | undefined;
        /** When the shutdown goes on even if a method hangs, by default 5 s more than the grace. */
        timeout?: Duration | undefined;
      }
    | undefined;
}

/** How to make the options from other providers. */
export interface LocksModuleAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  /** The providers that `useFactory` takes. */
  inject?: FactoryProvider['inject'];
  useFactory: (...providers: never[]) => LocksModuleOptions | Promise<LocksModuleOptions>;
}

const OPTIONS = Symbol('LocksModuleOptions');

/** Provides `LocksService` to every module, and makes `@Locked` and `@Scheduled` work. Import it once. */
// biome-ignore lint/complexity/noStaticOnlyClass: Nest identifies a module by its class.
export class LocksModule {
  /** The client connects when it is first used, so the application starts while MongoDB is down. */
  static forRoot(options: LocksModuleOptions = {}): DynamicModule {
    // Nest 10 serializes a `useValue` to identify the module, and this one may hold a whole connection.
    return LocksModule.forRootAsync({ useFactory: () => options });
  }

  /** Takes the options from other providers, such as a `ConfigService` or a Mongoose connection. */
  static forRootAsync({ imports = [], inject = [], useFactory }: LocksModuleAsyncOptions): DynamicModule {
    return {
      module: LocksModule,
      global: true,
      imports: [...imports, firstToStart(), lastToStart()],
      providers: [
        { provide: OPTIONS, inject, useFactory: read.callback(useFactory, 'useFactory') },
        { provide: Shutdown, inject: [OPTIONS, ModulesContainer], useFactory: createShutdown },
        { provide: LocksService, inject: [Shutdown], useFactory: ({ locks }: Shutdown) => locks },
        { provide: APP_INTERCEPTOR, inject: [Shutdown], useFactory: interceptorFor },
      ],
      exports: [LocksService, Shutdown],
    };
  }
}

function createShutdown(options: LocksModuleOptions, modules: ModulesContainer): Shutdown {
  if (Object.prototype.toString.call(options) !== '[object Object]') {
    throw read.invalid('the options of LocksModule must be an object, such as { source: uri }');
  }
  if ([...modules.values()].filter(({ providers }) => providers.has(Shutdown)).length > 1) {
    throw read.invalid(
      'LocksModule.forRoot or forRootAsync is imported more than once; it is global, so import it in the root module only',
    );
  }
  const { source, shutdown, ...settings } = options;
  return new Shutdown(createLocks(source, settings), shutdown);
}

class LocksFirstModule {}
class LocksLastModule {}

function firstToStart(): DynamicModule {
  return hooksAt(LocksFirstModule, Infinity, ({ modules, locks, shutdown, host }) => ({
    onModuleInit() {
      supplyClients(modules, locks);
      // A standalone application and a microservice have no adapter.
      const server = host.httpAdapter?.getHttpServer();
      if (server) shutdown.watch(server);
    },
  }));
}

function lastToStart(): DynamicModule {
  return hooksAt(LocksLastModule, -Infinity, ({ modules, locks }) => ({
    // A missed tick runs at once, so every other module must be ready.
    onApplicationBootstrap() {
      startSchedules(modules, locks);
    },
  }));
}

interface Application {
  modules: ModulesContainer;
  locks: Locks;
  shutdown: Shutdown;
  host: HttpAdapterHost;
}

/**
 * A module whose hooks come at one end of Nest's order, whatever the application imports.
 *
 * Nest starts modules by falling distance from the root, and has no public way to choose a place. It measures the distances
 * before it creates any provider and sorts by them afterwards, so a factory can set one. Nest 10 shuts down in that same
 * order and later versions in the reverse, so the modules at both ends have the shutdown hooks, and the earlier does the work.
 */
function hooksAt(module: Type, distance: number, startHooks: (app: Application) => object): DynamicModule {
  const useFactory = (modules: ModulesContainer, locks: Locks, shutdown: Shutdown, host: HttpAdapterHost) => {
    for (const candidate of modules.values())
      if (candidate.metatype === module) candidate.distance = distance;
    return {
      ...startHooks({ modules, locks, shutdown, host }),
      onModuleDestroy: () => shutdown.drain(),
      onApplicationShutdown: () => shutdown.close(),
    };
  };
  const inject = [ModulesContainer, LocksService, Shutdown, HttpAdapterHost];
  return { module, providers: [{ provide: Symbol('hooks'), inject, useFactory }] };
}
