// The Nest module, `@Locked` and the shutdown.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Catch, Controller, Get, Inject, Scope, Sse, UseGuards } from '@nestjs/common';
import { LockError } from 'mongo-locked';
import { currentLease, Locked, LocksModule, LocksService, Scheduled } from 'mongo-locked/nestjs';
import mongoose from 'mongoose';
import { of, ReplaySubject } from 'rxjs';
import { proxy, until } from '../../rig/index.mjs';
import {
  decorate,
  gate,
  inMemory,
  invalid,
  moduleOf,
  OFTEN,
  orders,
  place,
  server,
  service,
  start,
} from './scene.mjs';

const HOOKS = ['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'];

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

  test('gives 429, and when to come back, if a rate cannot be met', async (t) => {
    const Search = service([Get(), Locked('search', { limit: 5, rate: '1/h', wait: 0 })], () => 'found');
    const { get, address } = await start(t, {
      imports: [inMemory()],
      controllers: [decorate(Search, [Controller()])],
    });
    assert.deepEqual(await get('/'), { status: 200, text: 'found' });
    const { status, headers } = await fetch(address);
    assert.deepEqual([status, Math.round(headers.get('retry-after') / 600)], [429, 6]);
  });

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
