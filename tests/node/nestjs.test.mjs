// The Nest module in real applications. JavaScript has no decorator syntax, so `decorate` applies them as TypeScript does.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import {
  Catch,
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Param,
  Scope,
  Sse,
  UseGuards,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { connect, LockError } from 'mongo-locked';
import { currentLease, Locked, LocksModule, LocksService, Scheduled } from 'mongo-locked/nestjs';
import mongoose from 'mongoose';
import { of, ReplaySubject } from 'rxjs';
import { proxy, standalone, until } from '../rig/index.mjs';
import { deferred } from '../rig/until.mjs';

const OFTEN = { cron: '@every 100ms' };
const HOOKS = ['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'];
const invalid = (message) => ({ code: 'INVALID_ARGUMENT', message });

const server = await standalone();
after(() => server.stop());
let databases = 0;

/** Each list of decorators is in the order in which it would be written. */
function decorate(type, decorators, methods = {}) {
  for (const [key, list] of Object.entries(methods)) {
    const descriptor = Object.getOwnPropertyDescriptor(type.prototype, key);
    Object.defineProperty(type.prototype, key, Reflect.decorate(list, type.prototype, key, descriptor));
  }
  return Reflect.decorate(decorators, type);
}

const moduleOf = (metadata) => decorate(class Feature {}, [Module(metadata)]);

/** A new database, and a client that stands for another replica. */
async function place(t) {
  const database = `nest_${databases++}`;
  const source = server.uri(database);
  const other = await connect(source);
  t.after(() => other.close());
  return { database, source, other };
}

async function start(t, metadata, { prepare = () => {}, ...options } = {}) {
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

const inMemory = (options) => LocksModule.forRoot({ source: 'memory://', ...options });

/** A place where the application's code stops until the test opens it. */
function gate(t) {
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
function orders({ work = () => {}, above = [], below = [] } = {}) {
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
function service(decorators, work = () => currentLease(), options = undefined) {
  class Service {
    run(...args) {
      return work.apply(this, args);
    }
  }
  return decorate(Service, [Injectable(options)], { run: decorators });
}

describe('@Locked', () => {
  for (const side of ['above', 'below']) {
    test(`keeps a route and a guard that are ${side} it, and gives 409 while busy`, async (t) => {
      const { source, other } = await place(t);
      const guard = { canActivate: (context) => context.switchToHttp().getRequest().params.id !== 'secret' };
      const Orders = orders({ [side]: [Get(':id'), UseGuards(guard)] });
      const { get } = await start(t, { imports: [LocksModule.forRoot({ source })], controllers: [Orders] });
      assert.equal(Orders.prototype.capture.name, 'capture');
      assert.deepEqual(await get('/1'), { status: 200, text: 'order:1' });
      assert.equal((await get('/secret')).status, 403);

      await other.acquire('order:1', { holder: 'private-host' });
      const { status, text } = await get('/1');
      assert.equal(status, 409);
      assert.deepEqual(JSON.parse(text), {
        statusCode: 409,
        error: 'Conflict',
        message: 'The resource is busy',
      });
    });
  }

  test('gives a catch-all filter the status, and leaves other errors alone', async (t) => {
    class Filter {
      catch(error, host) {
        host
          .switchToHttp()
          .getResponse()
          .json([error.getStatus?.(), (error.cause ?? error).code]);
      }
    }
    const work = () => Promise.reject(new LockError('LOST', 'lost'));
    const metadata = { imports: [inMemory()], controllers: [orders({ work })] };
    const { get, locks } = await start(t, metadata, {
      prepare: (app) => app.useGlobalFilters(new (decorate(Filter, [Catch()]))()),
    });
    await locks.acquireLock('order:1', '1h', 'other');
    assert.equal((await get('/1')).text, '[409,"BUSY"]');
    assert.equal((await get('/2')).text, '[null,"LOST"]');
  });

  test('takes a list of names, and finds each lease', async (t) => {
    const Inner = service([Locked('c')], () => [currentLease().name, currentLease('a').name]);
    const Outer = service([Locked((...names) => names)], async () => {
      assert.throws(() => currentLease(), invalid(/needs a name/));
      assert.throws(() => currentLease('c'), invalid(/has the lock "c"/));
      return [currentLease('b').isHeld, ...(await app.get(Inner).run())];
    });
    const Constant = service([Locked(['x', 'y'])], () => currentLease('y').name);
    const { app } = await start(t, { imports: [inMemory()], providers: [Inner, Outer, Constant] });
    assert.deepEqual(await app.get(Outer).run('b', 'a'), [true, 'c', 'a']);
    assert.equal(await app.get(Constant).run(), 'y');
    assert.throws(() => currentLease(), invalid(/outside any @Locked/));
  });

  test('works in any scope, in a subclass, and on what a factory makes', async (t) => {
    const Base = service([Locked('a')]);
    const scoped = [Scope.REQUEST, Scope.TRANSIENT].map((scope) =>
      service([Locked('a')], undefined, { scope }),
    );
    class Derived extends Base {}
    const feature = moduleOf({
      providers: [...scoped, Derived, { provide: 'made', useFactory: () => new Base() }],
    });
    const { app } = await start(t, { imports: [feature, inMemory()] });
    for (const token of [...scoped, Derived, 'made'])
      assert.equal((await (await app.resolve(token)).run()).name, 'a');
  });

  test('refuses a result whose work would come after the release', async (t) => {
    const Service = service([Locked('a')], (result) => result);
    const { app } = await start(t, { imports: [inMemory()], providers: [Service] });
    await assert.rejects(app.get(Service).run(of(1)), invalid(/Service.run must not return an Observable/));
    await assert.rejects(app.get(Service).run((function* () {})()), invalid(/generator/));
  });

  test('names a mistake as the class is defined', () => {
    assert.throws(() => Locked(undefined), invalid(/name must be/));
    assert.throws(() => Locked('a', { tll: '1s' }), invalid(/unknown option "tll"/));
    assert.throws(() => Locked('a')({}, 'field', undefined), invalid(/goes on a method/));
    assert.throws(() => Locked('a')(class {}, 'run', { value() {} }), invalid(/not static/));
  });

  test('never runs without a client', async (t) => {
    const Service = service([Locked('a')], assert.fail);
    await assert.rejects(start(t, { providers: [Service] }), /LocksModule\.forRoot\(\)/);
    await assert.rejects(new Service().run(), { code: 'NOT_CONFIGURED', message: /Service.run has @Locked/ });
  });
});

describe('LocksModule', () => {
  test('takes its options from other providers, and injects the client anywhere', async (t) => {
    const { source, other } = await place(t);
    const config = moduleOf({ providers: [{ provide: 'uri', useValue: source }], exports: ['uri'] });
    const useFactory = async (source) => ({ source, holder: 'web-1' });
    class Service {}
    Inject(LocksService)(Service.prototype, 'locks');
    const locksModule = LocksModule.forRootAsync({ imports: [config], inject: ['uri'], useFactory });
    const { app } = await start(t, { imports: [moduleOf({ providers: [Service] }), locksModule] });
    const { holders } = await app.get(Service).locks.withLock('a', () => other.inspect('a'));
    assert.equal(holders[0].holder, 'web-1');
  });

  test('starts while MongoDB is down, answers 503, and recovers', async (t) => {
    const link = await proxy(server);
    t.after(() => link.stop());
    link.cut();
    const locksModule = LocksModule.forRoot({ source: link.uri('nest_down'), timeout: '300ms' });
    const work = t.mock.fn();
    const providers = [service([Scheduled('job', OFTEN)], work)];
    const { close, get } = await start(t, { imports: [locksModule], controllers: [orders()], providers });
    const { status, text } = await get('/1');
    assert.equal(status, 503);
    assert.doesNotMatch(text, /127\.0\.0\.1/);
    link.heal();
    await until(async () => (await get('/1')).status === 200 && work.mock.callCount() > 0);
    await close();
  });

  test('gives each application its own client', async (t) => {
    const metadata = { imports: [inMemory()], controllers: [orders()] };
    const [first, second] = [await start(t, metadata), await start(t, metadata)];
    await first.locks.acquireLock('order:1', '1h', 'other');
    assert.deepEqual([(await first.get('/1')).status, (await second.get('/1')).status], [409, 200]);
    await first.close();
    await assert.rejects(first.locks.tryAcquire('a'), { code: 'CLOSED' });
    assert.equal((await second.get('/1')).status, 200);
  });

  test('refuses to start with bad options, or twice', async (t) => {
    const starting = (...imports) => start(t, { imports });
    await assert.rejects(starting(inMemory({ uri: 'x' })), invalid(/unknown option "uri"/));
    await assert.rejects(starting(LocksModule.forRoot('memory://')), invalid(/must be an object/));
    for (const [shutdown, message] of [
      [{ grace: '20' }, /grace: "20" is not a duration/],
      [{ timeout: -1 }, /timeout must be a duration/],
      [{ grase: 1000 }, /unknown option "grase"; the options are grace, timeout$/],
      [5000, /shutdown must be an object/],
    ]) {
      await assert.rejects(starting(inMemory({ shutdown })), invalid(message));
    }
    const config = moduleOf({});
    const again = LocksModule.forRootAsync({
      imports: [config],
      useFactory: () => ({ source: 'memory://' }),
    });
    await assert.rejects(starting(inMemory(), again), invalid(/more than once/));
  });
});

describe('@Scheduled', () => {
  test('runs with its lease and its tick, without an HTTP server', async (t) => {
    const ran = deferred();
    const Job = service([Scheduled('job', OFTEN)], function (lease, attempt) {
      ran.resolve({ self: this, lease, current: currentLease(), ...attempt });
    });
    const root = moduleOf({
      imports: [inMemory()],
      providers: [Job, { provide: 'alias', useExisting: Job }],
    });
    const app = await NestFactory.createApplicationContext(root, { logger: false, abortOnError: false });
    t.after(() => app.close());
    const { self, lease, current, tick, attempt } = await ran.promise;
    assert.equal(self, app.get(Job));
    assert.equal(current, lease);
    assert.deepEqual([lease.name, tick % 100, attempt], ['job', 0, 1]);
  });

  test('starts after every other module has', async (t) => {
    let started;
    class Root {
      onApplicationBootstrap() {
        started = schedule.mock.callCount();
      }
    }
    const root = decorate(Root, [
      Module({ imports: [inMemory()], providers: [service([Scheduled('job', OFTEN)])] }),
    ]);
    const app = await NestFactory.create(root, { logger: false, abortOnError: false });
    t.after(() => app.close());
    const schedule = t.mock.method(app.get(LocksService), 'schedule');
    await app.init();
    assert.deepEqual([started, schedule.mock.callCount()], [0, 1]);
  });

  test('reports an error to the logger, or to onError', async (t) => {
    const handled = deferred();
    const fail = (message) => () => Promise.reject(new Error(message));
    const providers = [
      service([Scheduled('a', OFTEN)], fail('logged')),
      service([Scheduled('b', { ...OFTEN, onError: handled.resolve })], fail('handled')),
    ];
    const { errors } = await start(t, { imports: [inMemory()], providers });
    assert.equal((await handled.promise).message, 'handled');
    await until(() => errors.length > 0);
    assert.deepEqual(new Set(errors), new Set(['The schedule of Service.run had an error: logged']));
  });

  test('refuses to start with a job that could not run', async (t) => {
    const starting = (...providers) => start(t, { imports: [inMemory()], providers });
    const job = (options, cron = OFTEN) => service([Scheduled('job', cron)], undefined, options);
    for (const scope of [Scope.REQUEST, Scope.TRANSIENT])
      await assert.rejects(starting(job({ scope })), invalid(/Service.run has @Scheduled.*singleton/));
    const [Dependent, Scoped] = [job(), service([], undefined, { scope: Scope.REQUEST })];
    Inject(Scoped)(Dependent.prototype, 'scoped');
    await assert.rejects(starting(Dependent, Scoped), invalid(/singleton/));
    await assert.rejects(starting(job(), job()), invalid(/both have @Scheduled\("job"\)/));
    await assert.rejects(starting(job(undefined, { cron: '61 * * * *' })), invalid(/minute/));
    await assert.rejects(start(t, { providers: [job()] }), /LocksModule\.forRoot\(\)/);
  });
});

describe('shutdown', { timeout: 60_000 }, () => {
  /** A module with one provider that calls `hook` in each of its shutdown hooks. */
  function withHooks(hook, metadata = {}) {
    const useValue = Object.fromEntries(HOOKS.map((name) => [name, () => hook(name)]));
    return { module: class Hooked {}, providers: [{ provide: 'hooks', useValue }], ...metadata };
  }

  const layouts = {
    'before the other module': (locks, hook) => [locks, withHooks(hook)],
    'after the other module': (locks, hook) => [withHooks(hook), locks],
    'before a global module': (locks, hook) => [locks, withHooks(hook, { global: true })],
    'after a global module': (locks, hook) => [withHooks(hook, { global: true }), locks],
    'inside the other module': (locks, hook) => [withHooks(hook, { imports: [locks] })],
    'beside a deep module': (locks, hook) => [locks, moduleOf({ imports: [withHooks(hook)] })],
  };
  for (const [layout, importsOf] of Object.entries(layouts)) {
    test(`lets work finish before any hook, when imported ${layout}`, async (t) => {
      const { source, other } = await place(t);
      const events = [];
      const gates = { request: gate(t), guarded: gate(t), job: gate(t), direct: gate(t) };
      const work = (what) => async (lease) => {
        await gates[what].pass();
        events.push(lease.signal.aborted ? `${what} was signalled` : what);
      };
      const guard = {
        async canActivate(context) {
          if (context.switchToHttp().getRequest().params.id === 'guarded') await gates.guarded.pass();
          return true;
        },
      };
      const Orders = orders({
        above: [Get(':id'), UseGuards(guard)],
        work: (id) => id in gates && work(id)(currentLease()),
      });
      const { close, get, locks } = await start(t, {
        imports: importsOf(LocksModule.forRoot({ source }), (name) => events.push(name)),
        controllers: [Orders],
        providers: [service([Scheduled('job', OFTEN)], work('job'))],
      });
      const requests = [get('/request'), get('/guarded')];
      const direct = locks.withLock('direct', work('direct'));
      await Promise.all(Object.values(gates).map(({ reached }) => reached));

      const closed = close();
      await until(async () => (await get('/late')).status === 503);
      // Each kind of work is the last to end in some layout, so the shutdown has to wait for each.
      const order = Object.keys(gates);
      order.push(...order.splice(0, Object.keys(layouts).indexOf(layout) % order.length));
      for (const what of order) {
        assert.equal((await get('/late')).status, 503);
        gates[what].open();
        await until(() => events.some((event) => event.startsWith(what)));
        await other.withLock([`order:${what}`, what], () => {});
      }
      await Promise.all([closed, direct]);

      assert.deepEqual(events, [...order, ...HOOKS]);
      for (const request of requests) assert.equal((await request).status, 200);
      assert.equal((await other.history('job'))[0].outcome, 'succeeded');
    });
  }

  test('lets hooks use locks until the server has closed', async (t) => {
    const outcomes = [];
    const hook = () => locks.withLock('a', () => 'ran').catch(({ code }) => code);
    const imports = [withHooks(async () => outcomes.push(await hook()), { global: true }), inMemory()];
    const { close, locks } = await start(t, { imports });
    await close();
    assert.deepEqual(outcomes, ['ran', 'ran', 'CLOSED']);
  });

  test('has a leader step down before any hook', async (t) => {
    const { source, other } = await place(t);
    const statuses = [];
    const hook = async () => statuses.push(await other.getLockStatus('leader'));
    const { close, locks } = await start(t, { imports: [LocksModule.forRoot({ source }), withHooks(hook)] });
    const election = locks.elect(
      'leader',
      ({ signal }) => new Promise((end) => signal.addEventListener('abort', end)),
    );
    await until(() => election.isLeader);
    await close();
    assert.deepEqual(statuses, Array(3).fill('available'));
  });

  test('does not wait for an event stream that a hook ends', async (t) => {
    const stream = new ReplaySubject();
    stream.next({ data: 'hello' });
    class Events {
      stream() {
        return stream;
      }
    }
    const { app, close, address } = await start(t, {
      imports: [inMemory({ shutdown: { grace: Infinity } }), withHooks(() => stream.complete())],
      controllers: [decorate(Events, [Controller()], { stream: [Sse()] })],
    });
    const response = await fetch(address);
    const closed = close();
    assert.match(await response.text(), /data: hello/);
    app.getHttpServer().closeAllConnections();
    await closed;
  });

  test('signals a job after the grace, and leaves one that hangs at the timeout', async (t) => {
    const { source, other } = await place(t);
    const [heeding, hanging] = [gate(t), gate(t)];
    const heed = ({ signal }) => {
      signal.addEventListener('abort', heeding.open);
      return heeding.pass();
    };
    const statuses = [];
    const hook = async () => statuses.push(await other.getLockStatus('heeding'));
    const { close } = await start(t, {
      imports: [
        withHooks(hook),
        LocksModule.forRoot({ source, shutdown: { grace: '200ms', timeout: '1.5s' } }),
      ],
      providers: [
        service([Scheduled('heeding', OFTEN)], heed),
        service([Scheduled('hanging', OFTEN)], hanging.pass),
      ],
    });
    const [lease] = await Promise.all([hanging.reached, heeding.reached]);
    await close();
    assert.deepEqual(statuses, Array(3).fill('available'));
    assert.equal(lease.isHeld, false);
    assert.match(await other.getLockStatus('hanging'), /^locked by/);
  });

  test('ends although a request hangs, with forceCloseConnections', async (t) => {
    const hanging = gate(t);
    const imports = [inMemory({ shutdown: { grace: 0, timeout: 100 } })];
    const controllers = [orders({ work: () => hanging.pass(currentLease()) })];
    const { close, get } = await start(t, { imports, controllers }, { forceCloseConnections: true });
    const failed = assert.rejects(get('/1'), /fetch failed/);
    const lease = await hanging.reached;
    await Promise.all([close(), failed]);
    assert.equal(lease.signal.reason.code, 'CLOSED');
  });

  for (const name of HOOKS) {
    test(`releases through a Mongoose connection that another module closes in ${name}`, async (t) => {
      const { source, other } = await place(t);
      const connection = await mongoose.createConnection(source).asPromise();
      t.after(() => connection.close());
      const database = withHooks((hook) => hook === name && connection.close(), { exports: ['connection'] });
      database.providers.push({ provide: 'connection', useFactory: () => connection });
      const useFactory = (source) => ({ source });
      const job = gate(t);
      const { close, get } = await start(t, {
        imports: [LocksModule.forRootAsync({ imports: [database], inject: ['connection'], useFactory })],
        controllers: [orders()],
        providers: [service([Scheduled('job', OFTEN)], job.pass)],
      });
      await job.reached;
      const closed = close();
      await until(async () => (await get('/late')).status === 503);
      job.open();
      await closed;
      assert.equal(connection.readyState, mongoose.STATES.disconnected);
      assert.equal(await other.getLockStatus('job'), 'available');
      assert.equal((await other.history('job'))[0].outcome, 'succeeded');
    });
  }
});
