// A cron expression without a time zone, on a host whose own zone is not UTC.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { standalone } from '../rig/index.mjs';
import { commandLine } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

test("an expression needs a zone if the host's would give other ticks than UTC", async (t) => {
  const cli = commandLine(t, server.uri('refused'));
  for (const [TZ, line, zone] of [
    ['Asia/Tokyo', "run job --cron '0 8 * * *'", 'Asia/Tokyo'],
    [':Europe/London', 'schedule job @daily', 'Europe/London'],
    ['/usr/share/zoneinfo/Asia/Kolkata', 'run job --cron @hourly', 'Asia/Kolkata'],
    ['CET-1CEST,M3.5.0,M10.5.0/3', 'run job --cron @daily', 'UTC+01'],
  ]) {
    const { code, stdout, stderr } = await cli.shell(`CLI ${line} -- echo ran`, { TZ }).result();
    assert.deepEqual([code, stdout], [64, ''], stderr);
    assert.match(stderr, /time.zone is needed.* UTC/);
    assert.ok(stderr.includes(zone), stderr);
  }
});

test('it runs if it has a zone, or if the ticks are the same', async (t) => {
  const cli = commandLine(t, server.uri('accepted'));
  for (const [TZ, line] of [
    ['Asia/Tokyo', "option --cron '0 8 * * *' --time-zone UTC"],
    ['Asia/Tokyo', "prefix --cron 'CRON_TZ=Asia/Tokyo 0 8 * * *'"],
    ['Europe/Berlin', "often --cron '*/5 * * * *'"],
    ['', 'empty --cron @daily'],
    ['Nowhere/Land', 'unknown --cron @daily'],
  ]) {
    const { code, stdout, stderr } = await cli.shell(`CLI run ${line} -- echo ran`, { TZ }).result();
    assert.deepEqual([code, stdout], [0, 'ran\n'], stderr);
  }
  const { tick } = JSON.parse((await cli('history', 'prefix', '--json')).stdout);
  assert.equal(new Date(tick).getUTCHours(), 23);
});
