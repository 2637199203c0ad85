// Schedules in a Nest application.

import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, test } from 'node:test';
import { Inject, Module, Scope } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { connect } from 'mongo-locked';
import { currentLease, Locked, LocksModule, LocksService, Scheduled } from 'mongo-locked/nestjs';
import { createTestStore } from 'mongo-locked/testing';
import { until } from '../../rig/index.mjs';
import { deferred } from '../../rig/until.mjs';
import { decorate, inMemory, invalid, moduleOf, OFTEN, service, start } from './scene.mjs';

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

  test('can be seen, paused and triggered through LocksService, within maxJobs', async (t) => {
    const [store, started, finish] = [createTestStore({ now: new Date(0) }), [], deferred()];
    t.after(finish.resolve);
    const work = ({ name }) => started.push(name) && finish.promise;
    const providers = ['a', 'b'].map((name) => service([Scheduled(name, { every: '1h' })], work));
    const { locks } = await start(t, {
      imports: [LocksModule.forRoot({ source: store.uri, maxJobs: 1 })],
      providers,
    });
    await store.advance('1s');
    for (const name of ['a', 'b']) assert.equal(await locks.pause(name), true);
    await store.advance('2h');
    const states = [];
    for await (const { state } of locks.jobs()) states.push(state);
    assert.deepEqual([states, started], [['paused', 'paused'], []]);

    for (const name of ['a', 'b']) await locks.trigger(name);
    await store.advance('5s');
    assert.equal(started.length, 1);
    finish.resolve();
    await store.advance('5s');
    assert.deepEqual(started.sort(), ['a', 'b']);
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
    const fail = (message) => () => Promise.reject(new Error(message, { cause: 'why' }));
    const providers = [
      service([Scheduled('a', { every: '1s' })], fail('logged')),
      service([Scheduled('b', { every: '1s', onError: handled.resolve })], fail('handled')),
    ];
    const { errors } = await start(t, { imports: [inMemory()], providers });
    assert.equal((await handled.promise).message, 'handled');
    await until(() => errors.length > 0);
    for (const error of errors)
      assert.match(
        error,
        /^The schedule of Service.run had an error in attempt \d at the tick 2\S+Z.*: logged: why$/,
      );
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

  test('refuses to start with two timetables for one name', async (t) => {
    const starting = (...providers) => start(t, { imports: [inMemory()], providers });
    const [hourly, daily] = ['1h', '1 day'].map((every) => Scheduled('job', { every }));
    await assert.rejects(starting(service([hourly, daily])), invalid(/"job"/));
    const byHand = (locks) => locks.schedule('job', { every: '2h' }, () => {});
    const provider = { provide: 'by hand', inject: [LocksService], useFactory: byHand };
    await assert.rejects(starting(service([hourly]), provider), invalid(/"job"/));
  });

  test('takes every and attempts, and a tick that has failed does not pass for done', async (t) => {
    const store = createTestStore({ now: new Date(0) });
    const told = [];
    const options = { every: '1h', attempts: 2 };
    const onError = (_, about) => told.push(about);
    const Job = service([Scheduled('job', { ...options, maxHold: 'forever', onError })], () => assert.fail());
    const { locks } = await start(t, {
      imports: [LocksModule.forRoot({ source: store.uri })],
      providers: [Job],
    });
    await store.advance('90 min');
    const run = { name: 'job', tick: new Date(3_600_000) };
    assert.deepEqual(told, [
      { ...run, attempt: 1, final: false },
      { ...run, attempt: 2, final: true },
    ]);
    assert.deepEqual(await locks.once('job', options, assert.fail), { ran: false, reason: 'failed' });
  });

  test('leaves a tick to another replica if the shutdown cuts its run short', async (t) => {
    const store = createTestStore({ now: new Date(0) });
    const closed = deferred();
    const heed = () => {
      const { signal } = currentLease();
      signal.addEventListener('abort', closed.resolve);
      return closed.promise;
    };
    const { close } = await start(t, {
      imports: [LocksModule.forRoot({ source: store.uri, shutdown: { grace: 0 } })],
      providers: [
        service([Scheduled('heeding', { every: '1h' })], heed),
        service([Scheduled('finishing', { every: '1h' })], () => closed.promise),
      ],
    });
    await store.advance('1h');
    await close();
    const other = await connect(store.uri);
    t.after(() => other.close());
    const again = (name) => other.once(name, { every: '1h' }, (_, { attempt }) => attempt);
    assert.deepEqual(await again('heeding'), { ran: true, value: 1 });
    assert.deepEqual(await again('finishing'), { ran: false, reason: 'done' });
  });

  test('has nothing of the context in which the application or the schedule was started', async (t) => {
    const request = new AsyncLocalStorage();
    const [decorated, byHand] = [deferred(), deferred()];
    const Job = service([Scheduled('job', OFTEN)], () => decorated.resolve(request.getStore()));
    const Starter = service([Locked('starter')], () =>
      locks.schedule('by hand', OFTEN, () => byHand.resolve(Promise.resolve().then(() => currentLease()))),
    );
    const { app, locks } = await request.run('boot', start, t, {
      imports: [inMemory()],
      providers: [Job, Starter],
    });
    await app.get(Starter).run();
    await assert.rejects(byHand.promise, invalid(/outside any @Locked/));
    assert.equal(await decorated.promise, undefined);
  });
});
