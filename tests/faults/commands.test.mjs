// What locking costs the server, by counting commands.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { replicaSet, standalone, until } from '../rig/index.mjs';
import { isConfirmation, isWrite, LONG, scene } from './scene.mjs';

const [server, set] = await Promise.all([standalone(), replicaSet()]);
after(() => Promise.all([server.stop(), set.stop()]));

for (const [topology, deployment] of Object.entries({
  'a standalone server': server,
  'a replica set': set,
})) {
  describe(`on ${topology}`, () => {
    test('an uncontended acquire and its release are one round trip each, and only the first waits for the disk', async (t) => {
      const { a, link } = await scene(t, deployment);
      const awaited = () => link.takeCommands().filter((command) => !isConfirmation(command));
      const oneTrip = (expected) => async (call) => {
        const result = await call;
        assert.deepEqual(
          awaited().map(({ body }) => [body.writeConcern.w, body.writeConcern.j]),
          [expected],
        );
        return result;
      };
      const [durable, quick] = [
        oneTrip([deployment === set ? 'majority' : 1, true]),
        oneTrip([1, undefined]),
      ];
      for (const name of ['new', 'new', 'another']) {
        await quick((await durable(a.acquire(name, { ttl: LONG }))).release());
        await quick((await durable(a.tryAcquire(name, { ttl: LONG }))).release());
      }
      for (const name of ['fixed', 'fixed']) {
        assert.ok(await durable(a.acquireLock(name, new Date(Date.now() + 600_000), 1)));
        assert.equal(await a.getLockStatus(name), 'locked by 1');
        assert.equal(awaited().length, 1);
        assert.ok(await quick(a.releaseLock(name, 1)));
      }
    });

    test('ten thousand local waiters cost no more than five', async (t) => {
      const waitOn = async (callers) => {
        const { a, b, link, leases, untilLeases } = await scene(t, deployment);
        await b.acquire('x', { ttl: LONG });
        for (let i = 0; i < callers; i++) a.acquire('x').catch((error) => assert.equal(error.code, 'CLOSED'));
        await untilLeases('x', 5);
        return { link, leases };
      };
      const many = await waitOn(10_000);
      const few = await waitOn(5);
      many.link.takeCommands();
      few.link.takeCommands();

      // Counted over the same stretch of time, whose ends may cut off a command or two.
      await until(() => few.link.commands.filter(isWrite).length >= 2);
      const [cost, baseline] = [many, few].map(({ link }) => link.commands.length);
      t.diagnostic(`${cost} commands for 10,000 waiters, and ${baseline} for 5`);
      assert.ok(cost <= baseline * 1.5 + 5);
      assert.equal((await many.leases('x')).length, 5);
    });
  });
}
