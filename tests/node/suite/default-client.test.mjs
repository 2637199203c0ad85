// Which client the named exports use, and so where they lock.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { proxy, standalone } from '../../rig/index.mjs';
import { program, reportsOf } from './support.mjs';

describe('the default client', { concurrency: true }, () => {
  test('is the first open connection, even one that is still connecting', async () => {
    const reports = await reportsOf(async ({ connect, withLock, getLockStatus, list, close, report }) => {
      const holder = () => withLock('x', () => getLockStatus('x')).catch((error) => error.code);
      connect('memory://', { holder: 'first' });
      connect('memory://', { holder: 'second' });
      for (let step = 0; step < 3; step++) {
        report(await holder());
        await close();
      }
      await connect('memory://', { holder: 'third' });
      await withLock('x', async () => {
        for await (const { holders } of list()) report(holders[0].holder);
      });
    });
    assert.deepEqual(reports, ['locked by first', 'locked by second', 'CLOSED', 'third']);
  });

  test('comes from MONGO_LOCKED_URI, once and in call order', async () => {
    const main = async ({ tryAcquire, report }) => {
      report((await Promise.all([tryAcquire('x'), tryAcquire('x')])).map(Boolean));
    };
    assert.deepEqual(await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } }), [[true, false]]);
  });

  test('is never the one in the environment after a connect has failed', async () => {
    const main = async ({ connect, getLockStatus, report }) => {
      await connect('memory://', { colection: 'mine' }).catch(() => {});
      report(await getLockStatus('x').catch((error) => error.message));
    };
    const [outcome] = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } });
    assert.match(outcome, /unknown option "colection"/);
  });

  test('tries a failed connect again, with its options', async (t) => {
    const server = await standalone();
    t.after(() => server.stop());
    await server.server.kill();
    const main = async ({ connect, acquireLock, input, report }) => {
      const take = () => acquireLock('x', new Date(Date.now() + 600_000), 1).catch((error) => error.code);
      const options = { collection: 'mine', timeout: '3s' };
      await connect(input, options).catch(() => {});
      options.collection = 'changed';
      report({ early: await take() });
      let taken;
      do taken = await take();
      while (taken === 'UNAVAILABLE');
      report({ taken });
    };
    const child = program(main, { input: server.uri('app'), env: { MONGO_LOCKED_URI: 'memory://' } });
    t.after(() => child.kill());
    assert.deepEqual(await child.next(), { early: 'UNAVAILABLE' });
    await server.crash();
    assert.deepEqual(await child.next(), { taken: true });
    assert.equal(await server.client.db('app').collection('mine').countDocuments({ _id: 'x' }), 1);
  });

  test('is the connect that follows one with bad arguments, from its call on', async () => {
    const main = async ({ connect, withLock, getLockStatus, report }) => {
      process.on('warning', ({ message }) => report(message));
      await connect('memory://', { database: 'no good' }).catch(() => {});
      connect('memory://', { holder: 'corrected' });
      report(await withLock('x', () => getLockStatus('x')));
    };
    assert.deepEqual(await reportsOf(main), ['locked by corrected']);
  });

  describe('after the first connect has failed for an outage', { concurrency: 2 }, () => {
    /** Runs `main`, whose `recover` ends the outage, and gives what it returns. */
    async function outcomeOf(t, main) {
      const server = await standalone();
      const link = await proxy(server);
      t.after(() => Promise.all([link.stop(), server.stop()]));
      link.cut();
      const source = `async ({ input, report, ...locks }) => {
        const first = () => locks.connect(input, { timeout: '3s', holder: 'first' });
        const holder = () => locks.withLock('x', () => locks.getLockStatus('x')).catch((error) => error.code);
        const recover = async () => {
          report('recover');
          await new Promise((resolve) => process.stdin.on('end', resolve).resume());
        };
        report({ outcome: await (${main})({ ...locks, input, first, holder, recover }) });
      }`;
      const child = program(source, { input: link.uri(), flags: ['--no-warnings'] });
      t.after(() => child.kill());
      const event = await child.next();
      if (event !== 'recover') return event.outcome;
      link.heal();
      child.closeStdin();
      return (await child.next()).outcome;
    }

    test('is not a connect that began beside it, and is the client of the same connect again', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, withLock, first, holder, recover }) => {
        await Promise.allSettled([first(), connect('memory://', { holder: 'side' })]);
        await recover();
        const before = await holder();
        const locks = await first();
        const nested = await locks.withLock('y', () =>
          withLock('y', { reentrant: true, wait: 0 }, () => 'shared'),
        );
        return [before, await holder(), nested];
      });
      assert.deepEqual(outcome, ['locked by first', 'locked by first', 'shared']);
    });

    test('is the next connect to the same place, however that is written', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, input, first, holder, recover }) => {
        await first().catch(() => {});
        await recover();
        const options = { holder: 'second', collection: 'locks', timeout: '2m' };
        connect(`${input}${input.includes('?') ? '&' : '?'}appName=again`, options);
        return holder();
      });
      assert.equal(outcome, 'locked by second');
    });

    test('refuses a connect to another place once a named export has tried the first', async (t) => {
      const [refusal, holder] = await outcomeOf(t, async ({ connect, first, holder, recover }) => {
        await first().catch(() => {});
        const early = holder();
        const refusal = await connect('memory://other').then(String, (e) => `${e.code}: ${e.message}`);
        await early;
        await recover();
        return [refusal, await holder()];
      });
      assert.match(refusal, /^INVALID_ARGUMENT: .*locks on memory:\/\/other.*locks on 127\.0\.0\.1/);
      assert.equal(holder, 'locked by first');
    });

    test('refuses the named exports, and no client, while a later connect has another place', async (t) => {
      const main = async ({ connect, withLock, first, holder, recover }) => {
        await first().catch(() => {});
        const tenant = await connect('memory://other');
        await recover();
        const refusal = await withLock('x', () => 'ran').catch((e) => `${e.code}: ${e.message}`);
        const own = await tenant.withLock('x', () => 'ran');
        await first();
        return [refusal, own, await holder()];
      };
      const [refusal, ...rest] = await outcomeOf(t, main);
      assert.match(refusal, /^NOT_CONFIGURED: .*locks on 127\.0\.0\.1.*locks on memory:\/\/other/);
      assert.deepEqual(rest, ['ran', 'locked by first']);
    });

    test('may be another place after close', async (t) => {
      const outcome = await outcomeOf(t, async ({ close, connect, first, holder }) => {
        await first().catch(() => {});
        await holder();
        await close();
        await connect('memory://', { holder: 'second' });
        return holder();
      });
      assert.equal(outcome, 'locked by second');
    });

    test('is still the first if the next fails too', async (t) => {
      const outcome = await outcomeOf(t, async ({ connect, first, holder, recover }) => {
        await first().catch(() => {});
        await connect('nonsense').catch(() => {});
        await recover();
        return holder();
      });
      assert.equal(outcome, 'locked by first');
    });

    test('does not connect after close', async (t) => {
      const outcome = await outcomeOf(t, async ({ close, first, holder, recover }) => {
        await first().catch(() => {});
        await close();
        await recover();
        return holder();
      });
      assert.equal(outcome, 'CLOSED');
    });
  });

  describe('after a named export has connected from the environment', () => {
    test('refuses a first connect to another place, names both, and creates nothing there', async (t) => {
      const server = await standalone();
      t.after(() => server.stop());
      const main = async ({ connect, acquireLock, getLockStatus, input, report }) => {
        const early = acquireLock('x', '1h', 'early');
        for (const args of input)
          report(await connect(...args).then(String, (e) => `${e.code}: ${e.message}`));
        await early;
        report(await getLockStatus('x'));
      };
      const uri = server.uri('ours');
      const others = [
        [[server.uri('theirs')], 'theirs.locks on 127'],
        [[uri, { database: 'theirs' }], 'theirs.locks on 127'],
        [[uri, { collection: 'theirs' }], 'ours.theirs on 127'],
        [[uri, { prefix: 'theirs:' }], 'under the prefix "theirs:"'],
        [['memory://theirs'], 'on memory://theirs'],
      ];
      const input = others.map(([args]) => args);
      const reports = await reportsOf(main, { input, env: { MONGO_LOCKED_URI: uri } });
      for (const [index, [, place]] of others.entries()) {
        assert.match(reports[index], /^INVALID_ARGUMENT: .*ours\.locks on 127.*MONGO_LOCKED_URI/);
        assert.ok(reports[index].includes(place), reports[index]);
      }
      assert.equal(reports.at(-1), 'locked by early');
      assert.deepEqual(await server.client.db('theirs').listCollections().toArray(), []);
    });

    test('accepts a first connect to that place from any source, and then any other', async (t) => {
      const server = await standalone();
      t.after(() => server.stop());
      const main = async ({ connect, acquireLock, input, report }) => {
        const client = new (await import('mongodb')).MongoClient(input);
        await acquireLock('x', '1h', 'early');
        const [same, other] = await Promise.all([
          connect(client.db('ours'), { timeout: '2m' }),
          connect('memory://'),
        ]);
        report([await same.getLockStatus('x'), await other.getLockStatus('x')]);
        await same.close();
        await client.close();
      };
      const options = { input: server.uri(''), env: { MONGO_LOCKED_URI: server.uri('ours') } };
      assert.deepEqual(await reportsOf(main, options), [['locked by early', 'available']]);
    });

    test('refuses a connect that is repeated, once its place is known', async (t) => {
      const server = await standalone();
      t.after(() => server.stop());
      const main = async ({ connect, getLockStatus, input, report }) => {
        const { default: mongoose } = await import('mongoose');
        const attempt = () => connect(mongoose, { timeout: '2s' }).then(String, ({ code }) => code);
        await getLockStatus('x');
        report(await attempt());
        await mongoose.connect(input);
        report(await attempt());
        await mongoose.disconnect();
      };
      const options = { input: server.uri(), env: { MONGO_LOCKED_URI: 'memory://' } };
      assert.deepEqual(await reportsOf(main, options), ['UNAVAILABLE', 'INVALID_ARGUMENT']);
    });

    test('takes each memory:// for a place of its own', async () => {
      const main = async ({ connect, getLockStatus, report }) => {
        await getLockStatus('x');
        report(await connect().then(String, ({ code }) => code));
      };
      const reports = await reportsOf(main, { env: { MONGO_LOCKED_URI: 'memory://' } });
      assert.deepEqual(reports, ['INVALID_ARGUMENT']);
    });
  });

  test('is the first connect if a named export has found no URI before it', async () => {
    const reports = await reportsOf(async ({ connect, withLock, getLockStatus, report }) => {
      const early = getLockStatus('x').catch(({ code }) => code);
      await connect('memory://', { holder: 'first' });
      report([await early, await withLock('x', () => getLockStatus('x'))]);
    });
    assert.deepEqual(reports, [['NOT_CONFIGURED', 'locked by first']]);
  });

  test('is NOT_CONFIGURED without a URI, and a failure to connect is not kept', async () => {
    const reports = await reportsOf(async ({ connect, getLockStatus, close, report }) => {
      await close();
      for (const attempt of [
        () => connect(undefined),
        () => connect(undefined, {}),
        () => getLockStatus('x'),
      ]) {
        report(await attempt().catch((error) => error.code));
      }
      for (process.env.MONGO_LOCKED_URI of ['nonsense', 'memory://']) {
        report(await getLockStatus('x').catch((error) => error.code));
      }
    });
    assert.deepEqual(reports, [...Array(3).fill('NOT_CONFIGURED'), 'INVALID_ARGUMENT', 'available']);
  });
});

describe('a schedule and an election that have no client yet', { concurrency: true }, () => {
  /** Starts both with what `before` gives, waits for their errors, and expects both to run after `after`. */
  function reportsAround(before, after) {
    return reportsOf(`async ({ report, ...exports }) => {
      const locks = (await (${before})(exports)) ?? exports;
      const ran = [];
      const start = (method, options) => new Promise((onError) => {
        ran.push(new Promise((body) => locks[method](method, { ...options, onError }, body)));
      });
      const errors = await Promise.all([start('schedule', { every: '100ms' }), start('elect')]);
      report(errors.map(({ code }) => code));
      await (${after})(exports);
      report((await Promise.all(ran)).map(({ name }) => name));
      await locks.close();
    }`);
  }
  const setVariable = () => {
    process.env.MONGO_LOCKED_URI = 'memory://';
  };
  const connectToMemory = ({ connect }) => connect('memory://');
  const connectBadly = ({ connect }) => connect('memory://', { database: 'no good' }).catch(() => {});

  for (const [title, before, code, after] of [
    ['run on the first connect', () => {}, 'NOT_CONFIGURED', connectToMemory],
    ['run on the connect that corrects a bad one', connectBadly, 'INVALID_ARGUMENT', connectToMemory],
    ['run once the environment has a URI', () => {}, 'NOT_CONFIGURED', setVariable],
    ['do so on a created client too', ({ createLocks }) => createLocks(), 'NOT_CONFIGURED', setVariable],
  ]) {
    test(title, async () => {
      assert.deepEqual(await reportsAround(before, after), [
        [code, code],
        ['schedule', 'elect'],
      ]);
    });
  }
});
