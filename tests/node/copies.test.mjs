// Two copies of the package in one process, as a bundler or a nested install makes them.

import assert from 'node:assert/strict';
import { cpSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { standalone, temporaryDirectory } from '../rig/index.mjs';
import { reportsOf, root } from './suite/support.mjs';

/** Copies the package with these changes to its manifest, and gives the path of that. */
function copyOfPackage(changes) {
  const copy = temporaryDirectory();
  cpSync(join(root, 'npm/dist'), join(copy, 'npm/dist'), { recursive: true });
  const addon = readdirSync(join(root, 'npm')).filter((file) => /^binding\.js$|\.node$/.test(file));
  for (const file of addon) cpSync(join(root, 'npm', file), join(copy, 'npm', file));
  symlinkSync(join(root, 'node_modules'), join(copy, 'node_modules'));
  const manifest = { ...JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')), ...changes };
  writeFileSync(join(copy, 'package.json'), JSON.stringify(manifest));
  return join(copy, 'package.json');
}

/** Runs `main` with the package's exports as `first`, and with a `require` that finds the copy. */
function withCopy(copy, main, { input, env } = {}) {
  const source = `async ({ input: [copy, input], report, ...first }) => {
    const { createRequire } = await import('node:module');
    const codeOf = (call) => call.catch(({ code }) => code);
    await (${main})({ first, fromCopy: createRequire(copy), codeOf, input, report });
  }`;
  return reportsOf(source, { input: [copy, input], env });
}

describe('copies of one version', { concurrency: 2 }, () => {
  const copy = copyOfPackage();

  test('have one default client, whichever of them connects', async () => {
    const main = async ({ first, fromCopy, codeOf, report }) => {
      const second = await import(fromCopy.resolve('mongo-locked'));
      await second.connect('memory://', { holder: 'configured' });
      report(await first.withLock('x', () => second.getLockStatus('x')));
      await first.close();
      report(await codeOf(second.getLockStatus('x')));
    };
    const env = { MONGO_LOCKED_URI: 'memory://environment' };
    assert.deepEqual(await withCopy(copy, main, { env }), ['locked by configured', 'CLOSED']);
  });

  test('have one re-entry context, and one LockError', async () => {
    const main = async ({ first, fromCopy, codeOf, report }) => {
      const second = fromCopy('mongo-locked');
      const locks = await first.connect('memory://');
      await locks.withLock('x', async ({ token }) => {
        const error = await second.acquire('x', { wait: 0 }).catch((error) => error);
        report([error.code, error instanceof first.LockError, error instanceof second.LockError]);
        report(await codeOf(second.withLock('x', { reentrant: true }, (lease) => lease.token === token)));
        report(await codeOf(second.outside(() => locks.acquire('x', { wait: 0 }))));
      });
    };
    assert.deepEqual(await withCopy(copy, main), [['REENTERED', true, true], true, 'BUSY']);
  });

  test("fence with each other's leases", async (t) => {
    const server = await standalone();
    t.after(() => server.stop());
    const main = async ({ first, fromCopy, input, report }) => {
      const client = new (fromCopy('mongodb').MongoClient)(input);
      const orders = client.db().collection('orders');
      await first.connect(input, { timeout: '2m' });
      const pay = (lease) =>
        fromCopy('mongo-locked')
          .fenced(lease, orders)
          .updateOne({ _id: 1 }, { $set: { paid: true } }, { upsert: true });
      await first.withLock('x', pay).finally(() => client.close());
      report('paid');
    };
    assert.deepEqual(await withCopy(copy, main, { input: server.uri('shop') }), ['paid']);
    assert.equal(await server.client.db('shop').collection('orders').countDocuments({ paid: true }), 1);
  });

  test("run on each other's test stores", async () => {
    const main = async ({ first, fromCopy, report }) => {
      const store = fromCopy('mongo-locked/testing').createTestStore();
      const locks = first.createLocks(store.uri);
      const { signal } = await locks.acquire('x');
      await locks.acquireLock('y', '1h', 'me');
      store.lose('x');
      report(signal.aborted);
      await store.advance('2h');
      report(await locks.getLockStatus('y'));
      report(await store.advance(-1).catch((error) => error instanceof first.LockError));
    };
    assert.deepEqual(await withCopy(copy, main), [true, 'expired', true]);
  });

  test("serve each other's Nest decorators, also where only the later copy has the module", async () => {
    const main = async ({ first, fromCopy, report }) => {
      const { Module } = await import('@nestjs/common');
      const { NestFactory } = await import('@nestjs/core');
      const { LocksModule } = fromCopy('mongo-locked/nestjs');
      const { currentLease, Locked, LocksService } = await import('mongo-locked/nestjs');
      class Orders {
        async capture() {
          const error = await app
            .get(LocksService)
            .acquire('x')
            .catch((error) => error);
          return [currentLease().name, error.code, error instanceof first.LockError];
        }
      }
      const descriptor = Object.getOwnPropertyDescriptor(Orders.prototype, 'capture');
      Locked('x')(Orders.prototype, 'capture', descriptor);
      Object.defineProperty(Orders.prototype, 'capture', descriptor);
      class App {}
      Module({ imports: [LocksModule.forRoot({ source: 'memory://' })], providers: [Orders] })(App);
      const app = await NestFactory.createApplicationContext(App, { logger: false, abortOnError: false });
      report(await app.get(Orders).capture());
      await app.close();
    };
    assert.deepEqual(await withCopy(copy, main), [['x', 'REENTERED', true]]);
  });
});

test('of two versions, only the first to ask has a default client, and both can create clients', async () => {
  const main = async ({ first, fromCopy, report }) => {
    const second = fromCopy('mongo-locked');
    await second.connect('memory://');
    for (const call of [() => first.withLock('x', () => 'ran'), () => first.connect('memory://')])
      report(await call().then(String, ({ code, message }) => `${code}: ${message}`));
    for (const locks of [second, first.createLocks('memory://')])
      report(await locks.withLock('x', () => 'ran'));
  };
  const env = { MONGO_LOCKED_URI: 'memory://environment' };
  const [named, connected, ...rest] = await withCopy(copyOfPackage({ version: '99.0.0' }), main, { env });
  for (const refusal of [named, connected]) assert.match(refusal, /^INCOMPATIBLE: .*99\.0\.0.*createLocks/);
  assert.deepEqual(rest, ['ran', 'ran']);
});
