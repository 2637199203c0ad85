// A cron expression without a time zone, in a process whose own zone is not UTC.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { reportsOf } from './support.mjs';

/** Reports what `once` and `schedule` make of each of the options, after setting any `TZ` among them. */
async function tryEach({ connect, input, report }) {
  const locks = await connect('memory://');
  const refusal = ({ code, message }) => `${code}: ${message}`;
  for (const [index, { TZ, ...options }] of input.entries()) {
    if (TZ !== undefined) process.env.TZ = TZ;
    const once = await locks.once(`once ${index}`, options, () => {}).then(() => 'accepted', refusal);
    const start = async () => await locks.schedule(`schedule ${index}`, options, () => {}).stop();
    report([once, await start().then(() => 'accepted', refusal)]);
  }
  await locks.close();
}

async function assertOutcomes(TZ, cases) {
  const reports = await reportsOf(tryEach, { env: { TZ }, input: cases.map(([options]) => options) });
  assert.equal(reports.length, cases.length);
  for (const [index, [options, expected]] of cases.entries()) {
    for (const outcome of reports[index]) assert.match(outcome, expected, JSON.stringify(options));
  }
}

const accepted = /^accepted$/;
const refusedIn = (zone) => new RegExp(`^INVALID_ARGUMENT: timeZone is needed.* ${zone}.* UTC`);

test("an expression needs a zone if the host's would give other ticks than UTC", async () => {
  await assertOutcomes('Asia/Tokyo', [
    [{ cron: '0 8 * * *' }, refusedIn('Asia/Tokyo')],
    [{ cron: '@daily' }, refusedIn('Asia/Tokyo')],
    [{ cron: '0 8 * * *', timeZone: 'UTC' }, accepted],
    [{ cron: 'CRON_TZ=Asia/Tokyo 0 8 * * *' }, accepted],
    [{ cron: 'CRON_TZ=Asia/Tokyo 0 8 * * *', timeZone: 'UTC' }, /^INVALID_ARGUMENT: .*remove one/],
    [{ cron: '0 * * * *' }, accepted],
    [{ cron: '@every 24h' }, accepted],
  ]);
});

test("the host's zone follows process.env.TZ, even to a zone that has no name", async () => {
  await assertOutcomes('UTC', [
    [{ cron: '0 8 * * *' }, accepted],
    [{ TZ: 'Europe/London', cron: '0 8 * * *' }, refusedIn('Europe/London')],
    [{ TZ: 'Asia/Kolkata', cron: '0 * * * *' }, refusedIn('Asia/(Kolkata|Calcutta)')],
    [{ TZ: 'JST-9', cron: '0 8 * * *' }, refusedIn('UTC\\+09')],
    [{ TZ: 'GMT+3', cron: '0 8 * * *' }, refusedIn('UTC-03')],
    [{ TZ: '', cron: '0 8 * * *' }, accepted],
    [{ TZ: 'Nowhere/Land', cron: '0 8 * * *' }, accepted],
  ]);
});
