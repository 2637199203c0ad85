// What becomes of a job when its history or its value cannot be written.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { proxy, standalone, until } from '../rig/index.mjs';
import { savesHistory } from './scene.mjs';

const RARELY = { cron: '@every 3650 days' };
const server = await standalone();
after(() => server.stop());

async function scene(t, database) {
  const link = await proxy(server);
  const [faulty, other] = [await connect(link.uri(database)), await connect(server.uri(database))];
  t.after(() => Promise.all([faulty.close(), other.close()]).then(() => link.stop()));
  const refuse = (field) =>
    server.client.db(database).command({ collMod: 'locks', validator: { [field]: { $exists: false } } });
  const outcomes = async () => (await other.history('x')).map(({ outcome }) => outcome);
  return { link, faulty, other, refuse, outcomes };
}

describe('a job whose documents cannot be written', { concurrency: true }, () => {
  test('still succeeds, and its mark stands in for the history', async (t) => {
    const { faulty, other, refuse, outcomes } = await scene(t, 'refused_end');
    assert.equal((await faulty.once('x', RARELY, () => refuse('progress.succeededBy'))).ran, true);
    assert.deepEqual(await other.once('x', RARELY, assert.fail), { ran: false, reason: 'done' });
    assert.deepEqual(await outcomes(), ['succeeded']);
  });

  test('does not start an attempt that it cannot count, and runs if it has none to count', async (t) => {
    const { faulty, refuse } = await scene(t, 'refused_start');
    await refuse('runs');
    await assert.rejects(faulty.once('x', RARELY, assert.fail), { code: 'INCOMPATIBLE' });
    assert.equal((await faulty.once('x', { remember: '1h', history: true }, () => {})).ran, true);
  });

  test('gives its caller the value, and marks nothing', async (t) => {
    const { faulty, other, refuse } = await scene(t, 'refused_value');
    await refuse('json');
    let token;
    const fill = (lease) => {
      token = lease.token;
      return 7;
    };
    assert.deepEqual(await faulty.once('x', { remember: '1h', share: true }, fill), {
      ran: true,
      value: 7,
      token,
    });
    assert.equal((await other.inspect('x')).last, null);
  });

  test('counts an attempt once when the reply to that is lost', async (t) => {
    const { link, faulty, outcomes } = await scene(t, 'lost_reply');
    const dropped = link.dropNextReply(savesHistory, { disconnect: true });
    assert.equal((await faulty.once('x', { ...RARELY, attempts: 1 }, (_, { attempt }) => attempt)).value, 1);
    await dropped;
    await until(async () => `${await outcomes()}` === 'succeeded');
  });

  test('is not undone by a late copy of its first write', async (t) => {
    const { link, faulty, other, outcomes } = await scene(t, 'late_copy');
    const copy = link.duplicateNext(savesHistory);
    await assert.rejects(
      faulty.once('x', RARELY, () => assert.fail('first')),
      /first/,
    );
    await other.once('x', RARELY, () => {});
    await until(async () => `${await outcomes()}` === 'succeeded,failed');
    await (await copy).replay();
    assert.deepEqual(await outcomes(), ['succeeded', 'failed']);
  });
});
