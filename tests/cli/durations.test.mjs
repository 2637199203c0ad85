import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { standalone } from '../rig/index.mjs';
import { commandLine } from './cli.mjs';

const server = await standalone();
after(() => server.stop());

test('a duration that could mean two things is refused, with both spellings', async (t) => {
  const cli = commandLine(t, server.uri('durations'));
  for (const [flag, value, message] of [
    ['--remember', '1M', /"1 min" or "30 days"/],
    ['--ttl', '60000', /"60000s" or "60000ms"/],
    ['--wait', '2500', /"2500s" or "2500ms"/],
  ]) {
    const { code, stderr } = await cli('run', 'job', flag, value, '--', 'true');
    assert.equal(code, 64);
    assert.match(stderr, message);
  }
  assert.equal((await cli('run', 'job', '--remember', '3600', '--', 'true')).code, 0);
  const { last } = await cli.inspect('job');
  assert.equal(Date.parse(last.until) - Date.parse(last.startedAt), 3_600_000);
});
