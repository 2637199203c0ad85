// What the guides to rates and partitions claim, tried on their own code in several processes.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { after, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'mongo-locked';
import { MongoClient, Timestamp } from 'mongodb';
import { replicaSet, until } from '../rig/index.mjs';
import { start } from './guide.mjs';

const server = await replicaSet();
after(() => server.stop());

/** A provider that lets `answer` reply, and processes that call it with a block of the guide when `call` says so. */
async function apiScene(t, database, answer, { block = 0, processes = 2 } = {}) {
  const provider = createServer(answer).listen(0, '127.0.0.1');
  t.after(() => provider.close().closeAllConnections());
  await once(provider, 'listening');
  const uri = server.uri(database);
  const callers = start(t, 'call-a-limited-api', {
    env: { MONGO_LOCKED_URI: uri, API_URL: `http://127.0.0.1:${provider.address().port}` },
    block,
    processes,
    more: `import { createInterface } from 'node:readline';
      for await (const line of createInterface(process.stdin)) {
        ${['callApi', 'complete'][block]}(...JSON.parse(line))
          .then(
            ({ status, headers }) => ({ status, retryAfter: headers?.get('retry-after') }),
            ({ code }) => ({ code }),
          )
          .then((outcome) => console.log(JSON.stringify(outcome)));
      }`,
  });
  return { callers, uri };
}

function call(caller, ...args) {
  caller.send(args);
  // On a starved machine, callers oversleep their slots and book again.
  return caller.next({}, { timeout: 120_000 });
}

// Most of the time goes on waiting for pauses and leases to end, so the two guides run side by side.
describe('the guides to sharing', { concurrency: true }, () => {
  describe('calling a limited API', { concurrency: 2 }, () => {
    test('a 429 pauses every process for as long as it asks, and the fourth is returned', async (t) => {
      const inSeconds = (seconds) => Date.now() + seconds * 1000;
      const refusals = [
        () => ({ header: '2', end: inSeconds(2) }),
        (header = new Date(inSeconds(4)).toUTCString()) => ({ header, end: Date.parse(header) }),
        () => ({ end: inSeconds(4) }),
        () => ({ header: '1', end: inSeconds(1) }),
      ];
      const early = [];
      let closedUntil = 0;
      const { callers } = await apiScene(t, 'refused', (_, response) => {
        early.push(closedUntil - Date.now());
        const refusal = refusals.shift()?.();
        if (!refusal) return response.end();
        closedUntil = refusal.end;
        response.writeHead(429, refusal.header && { 'retry-after': refusal.header }).end();
      });
      assert.deepEqual(await call(callers[0], '/'), { status: 429 });
      assert.deepEqual(await call(callers[1], '/'), { status: 200 });
      assert.equal(early.length, 5);
      // A client's reading of the server's clock is not exact.
      assert.ok(Math.max(...early) < 250, `${early}`);
    });

    test('many processes keep to the rate and the concurrency of a provider', async (t) => {
      const AT_ONCE = 4;
      // This allows for the calls that load may delay on their way, and for those that start late in their slots.
      const BUCKET = AT_ONCE + 5;
      const api = { running: 0, most: 0, served: 0, refused: 0, credit: BUCKET, at: performance.now() };
      async function answer(_, response) {
        const now = performance.now();
        Object.assign(api, { credit: Math.min(BUCKET, api.credit + (now - api.at) / 100), at: now });
        if (api.running === AT_ONCE || api.credit < 1) {
          api.refused++;
          return response.writeHead(429, { 'retry-after': '1' }).end();
        }
        api.credit--;
        api.most = Math.max(api.most, ++api.running);
        response.flushHeaders();
        // The first calls are slow, so that the concurrency limits them. The rate limits the others.
        if (api.served++ < AT_ONCE) await until(() => api.most === AT_ONCE).then(() => sleep(500));
        api.running--;
        response.end();
      }
      const { callers } = await apiScene(t, 'limits', answer, { processes: 3 });
      const calls = callers.flatMap((caller) => Array.from({ length: 10 }, () => call(caller, '/')));
      assert.deepEqual(await Promise.all(calls), Array(30).fill({ status: 200 }));
      assert.deepEqual([api.served, api.refused, api.most], [30, 0, AT_ONCE]);
    });

    test('a call that hangs fails, and is not repeated', async (t) => {
      let calls = 0;
      const { callers } = await apiScene(t, 'hang', () => calls++, { processes: 1 });
      assert.deepEqual(await call(callers[0], '/'), { code: 'LOST' });
      assert.equal(calls, 1);
    });

    test('a pause is at most an hour', async (t) => {
      const refuse = (_, response) => response.writeHead(429, { 'retry-after': '999999999' }).end();
      const { callers, uri } = await apiScene(t, 'capped', refuse, { processes: 1 });
      const locks = await connect(uri);
      t.after(() => locks.close());
      callers[0].send(['/']);
      const { retryAfter } = await until(
        () => locks.throttle('crm', { rate: '600/min', wait: '1 min' }).catch((error) => error),
        { interval: 200 },
      );
      assert.equal(Math.round(retryAfter / 600_000), 6);
    });

    test('a heavy call uses up the tokens of every process, and the next is told when to return', async (t) => {
      let calls = 0;
      const { callers } = await apiScene(t, 'tokens', (_, response) => response.end(`${++calls}`), {
        block: 1,
      });
      assert.equal((await call(callers[0], 'short', 10)).status, 200);
      // This takes its tokens even if it oversleeps its slot, and is then refused another.
      await call(callers[0], 'long', 50_000);
      const callsBefore = calls;
      const { status, retryAfter } = await call(callers[1], 'short', 1000);
      assert.deepEqual([status, calls], [429, callsBefore]);
      assert.ok(retryAfter > 5 && retryAfter < 70, retryAfter);
    });
  });

  describe('consuming in partitions', { concurrency: 2 }, () => {
    const PARTITIONS = 8;

    /** Reports each event and error, and what is owned. A line on stdin names a mishap for the next event. */
    const more = `import { createInterface } from 'node:readline';
      const say = (message) => console.log(JSON.stringify(message));
      let next;
      createInterface(process.stdin).on('line', (line) => { next = JSON.parse(line); });
      process.stdin.unref();
      setInterval(() => say({ owned: consumer.owned.length }), 100).unref();
      const original = handle;
      handle = async (event) => {
        const mishap = next;
        next = undefined;
        if (mishap) say({ mishap, position: event._id._data });
        if (mishap === 'throw') throw new Error('planted');
        if (mishap === 'freeze') process.kill(process.pid, 'SIGSTOP');
        await original(event);
        say({ handled: event._id._data });
        if (mishap === 'die') process.kill(process.pid, 'SIGKILL');
      };
      say({ started: true });`;
    const reportErrors = `console.error = ({ code, message }) => say({ error: code ?? message });\n`;

    function streamScene(t, database) {
      const uri = server.uri(database);
      const client = new MongoClient(uri);
      t.after(() => client.close());
      const [orders, activity, checkpoints] = ['orders', 'activity', 'checkpoints'].map((name) =>
        client.db().collection(name),
      );
      const written = Array(64).fill(0);
      const everyone = [];

      function boot(processes, partitions = PARTITIONS) {
        const edit = (code) => reportErrors + code.replace(/(?<=PARTITIONS = )\d+/, partitions);
        const children = start(t, 'consume-in-partitions', {
          env: { MONGO_LOCKED_URI: uri },
          edit,
          more,
          processes,
        });
        everyone.push(...children);
        return children;
      }

      async function change(_id, session) {
        await orders.updateOne({ _id }, { $inc: { version: 1 } }, { upsert: true, session });
      }

      /** Changes an order twice in a transaction, whose events have the same cluster time. */
      async function write(_id) {
        await client.withSession((session) =>
          session.withTransaction(() => change(_id, session).then(() => change(_id, session))),
        );
        written[_id] += 2;
      }

      async function writeAll() {
        for (const _id of written.keys()) await write(_id);
      }

      /** The guide's handler skips an event that is out of order, so a full count also proves the order. */
      async function allCounted() {
        const counts = async () => {
          const found = new Map((await activity.find().toArray()).map(({ _id, changes }) => [_id, changes]));
          return written.map((_, _id) => found.get(_id) ?? 0);
        };
        await until(async () => (await counts()).every((count, _id) => count >= written[_id]), {
          interval: 100,
        });
        assert.deepEqual(await counts(), written);
      }

      const reported = (field) =>
        everyone.flatMap(({ events }) => events.flatMap((event) => event[field] ?? []));
      return { allCounted, boot, checkpoints, client, orders, reported, write, writeAll, written };
    }

    function evenAmong(children, partitions = PARTITIONS) {
      return until(() => {
        const shares = children.map(({ events }) => events.findLast((event) => 'owned' in event)?.owned ?? 0);
        const total = shares.reduce((sum, share) => sum + share);
        return total === partitions && Math.max(...shares) - Math.min(...shares) <= 1;
      });
    }

    async function stop(child) {
      assert.deepEqual(await child.kill('SIGTERM'), { code: 0, signal: null });
    }

    test('every event counts once and in order, through a deploy, a kill and a pause', async (t) => {
      const { allCounted, boot, checkpoints, client, reported, write, written } = streamScene(t, 'mishaps');
      const { operationTime } = await client.db().command({ ping: 1 });
      const [deployed, killed, paused] = boot(3);
      await evenAmong([deployed, killed, paused]);

      let isWriting = true;
      t.after(() => {
        isWriting = false;
      });
      const writing = (async () => {
        for (let count = 0; isWriting; count++) await write(count % written.length).then(() => sleep(20));
      })();

      await deployed.next((event) => event.handled);
      await stop(deployed);
      const [joined] = boot(1);
      await evenAmong([killed, paused, joined]);
      await joined.next((event) => event.handled);
      assert.equal(new Set(reported('handled')).size, reported('handled').length, 'a deploy repeats nothing');
      assert.deepEqual(reported('error'), []);

      killed.send('die');
      paused.send('freeze');
      const repeated = await killed.next({ mishap: 'die' });
      const late = await paused.next({ mishap: 'freeze' });
      await evenAmong([joined]);
      await joined.next({ handled: repeated.position });
      await joined.next({ handled: late.position });
      await until(async () => !(await checkpoints.findOne({ 'resumeToken._data': { $lte: late.position } })));

      paused.thaw();
      await paused.next({ handled: late.position });
      await paused.next({ error: 'LOST' });
      await evenAmong([paused, joined]);
      isWriting = false;
      await writing;
      await allCounted();
      await Promise.all([paused, joined].map(stop));

      await checkpoints.insertOne({ _id: 'end' });
      const latest = new Map();
      const history = checkpoints.watch([], { startAtOperationTime: operationTime });
      for await (const { documentKey, updateDescription } of history) {
        if (documentKey._id === 'end') break;
        const fields = updateDescription?.updatedFields;
        const token = fields?.resumeToken?._data ?? fields?.['resumeToken._data'];
        if (!token) continue;
        assert.ok(token >= (latest.get(documentKey._id) ?? ''), `the token of ${documentKey._id} moved back`);
        latest.set(documentKey._id, token);
      }
      assert.equal(latest.size, PARTITIONS);
    });

    test('quiet partitions move their tokens on, and stop without an event', async (t) => {
      const { boot, checkpoints, client } = streamScene(t, 'quiet');
      const [child] = boot(1);
      const stored = (condition) => checkpoints.countDocuments({ 'resumeToken._data': condition });
      await until(async () => (await stored({ $exists: true })) === PARTITIONS, { interval: 100 });

      const elsewhere = client.db().collection('elsewhere');
      const { operationTime } = await client.db().command({ ping: 1 });
      await elsewhere.insertOne({});
      const { _id } = await elsewhere.watch([], { startAtOperationTime: operationTime }).next();
      await until(async () => (await stored({ $gt: _id._data })) === PARTITIONS, { interval: 100 });
      await stop(child);
    });

    test('no event is lost to a late start, an error, a drop or a new number of partitions', async (t) => {
      const { allCounted, boot, checkpoints, client, orders, reported, writeAll } = streamScene(t, 'gaps');
      const locks = await connect(server.uri('gaps'));
      t.after(() => locks.close());
      const blocker = await locks.acquire(`order-events-${PARTITIONS}/0`);
      const [first] = boot(1);
      await first.next({ started: true });
      first.send('throw');
      await writeAll();
      await blocker.release();
      await allCounted();
      assert.deepEqual(reported('error'), ['planted']);

      const { operationTime } = await client.db().command({ ping: 1 });
      await orders.drop();
      await writeAll();
      await allCounted();
      await stop(first);

      await writeAll();
      await checkpoints.insertOne({
        _id: 'order-events-3',
        startAt: new Timestamp({ t: operationTime.t, i: 0 }),
      });
      const [second] = boot(1, 3);
      await allCounted();
      await stop(second);
      assert.deepEqual(reported('error'), ['planted']);
    });
  });
});
