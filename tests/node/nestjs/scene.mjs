// Real Nest applications. JavaScript has no decorator syntax, so `decorate` applies them as TypeScript does.

import { after } from 'node:test';
import { Controller, Get, Injectable, Module, Param } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { connect } from 'mongo-locked';
import { currentLease, Locked, LocksModule, LocksService } from 'mongo-locked/nestjs';
import { standalone } from '../../rig/index.mjs';
import { deferred } from '../../rig/until.mjs';

export const OFTEN = { cron: '@every 100ms' };
export const invalid = (message) => ({ code: 'INVALID_ARGUMENT', message });

export const server = await standalone();
after(() => server.stop());
let databases = 0;

/** Each list of decorators is in the order in which it would be written. */
export function decorate(type, decorators, methods = {}) {
  for (const [key, list] of Object.entries(methods)) {
    const descriptor = Object.getOwnPropertyDescriptor(type.prototype, key);
    Object.defineProperty(type.prototype, key, Reflect.decorate(list, type.prototype, key, descriptor));
  }
  return Reflect.decorate(decorators, type);
}

export const moduleOf = (metadata) => decorate(class Feature {}, [Module(metadata)]);

/** A new database, and a client that stands for another replica. */
export async function place(t) {
  const database = `nest_${databases++}`;
  const source = server.uri(database);
  const other = await connect(source);
  t.after(() => other.close());
  return { database, source, other };
}

export async function start(t, metadata, { prepare = () => {}, ...options } = {}) {
  const errors = [];
  const logger = { log() {}, warn() {}, error: (message) => errors.push(message) };
  const app = await NestFactory.create(moduleOf(metadata), { logger, abortOnError: false, ...options });
  let closed;
  // A second close would run every hook again.
  const close = () => (closed ??= app.close());
  t.after(() => {
    app.getHttpServer().closeAllConnections();
    return close();
  });
  prepare(app);
  await app.listen(0, '127.0.0.1');
  const address = await app.getUrl();
  async function get(path) {
    const response = await fetch(address + path, { headers: { connection: 'close' } });
    return { status: response.status, text: await response.text() };
  }
  return { app, close, address, get, errors, locks: app.get(LocksService) };
}

export const inMemory = (options) => LocksModule.forRoot({ source: 'memory://', ...options });

/** A place where the application's code stops until the test opens it. */
export function gate(t) {
  const [reached, opened] = [deferred(), deferred()];
  t.after(opened.resolve);
  return {
    reached: reached.promise,
    open: opened.resolve,
    pass(value) {
      reached.resolve(value);
      return opened.promise;
    },
  };
}

/** A controller whose `GET /:id` locks `order:id`, calls `work` and gives the lock's name. */
export function orders({ work = () => {}, above = [], below = [] } = {}) {
  class Orders {
    async capture(id) {
      await work(id);
      return currentLease().name;
    }
  }
  Param('id')(Orders.prototype, 'capture', 0);
  const route = above.length + below.length === 0 ? [Get(':id')] : [];
  const locked = Locked((id) => `order:${id}`, { wait: 0 });
  return decorate(Orders, [Controller()], { capture: [...route, ...above, locked, ...below] });
}

/** A provider whose `run` has these decorators and calls `work`. */
export function service(decorators, work = () => currentLease(), options = undefined) {
  class Service {
    run(...args) {
      return work.apply(this, args);
    }
  }
  return decorate(Service, [Injectable(options)], { run: decorators });
}
