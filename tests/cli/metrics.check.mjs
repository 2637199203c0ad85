// `metrics` and the alert rules, as Prometheus's own tool reads them.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { connect } from 'mongo-locked';
import { fromDebian } from '../rig/debian.mjs';
import { standalone, temporaryDirectory } from '../rig/index.mjs';
import { commandLine, RARELY } from './cli.mjs';

// conda-forge's Prometheus comes without it.
const promtool = process.env.PROMTOOL || (await fromDebian('prometheus', 'promtool'));
const server = await standalone();
after(() => server.stop());

const run = (args, input) => execFileSync(promtool, args, { input, encoding: 'utf8' });
const ODD = ['a"} 1\nmongo_locked_jobs{state="ok', 'back\\', 'back\\n', '\x1b[31mred\r', 'red\r', 'é 😀'];

test('the metrics are well formed whatever the names are, and few for many locks', async (t) => {
  const uri = server.uri();
  const [locks, cli] = [await connect(uri), commandLine(t, uri)];
  t.after(() => locks.close());
  run(['check', 'metrics'], (await cli('metrics')).stdout);

  for (const name of ODD) {
    await locks.once(name, { every: RARELY }, () => {});
    await locks.acquire(name);
  }
  await locks.once('bad', { every: RARELY }, assert.fail).catch(() => {});
  await Promise.all(Array.from({ length: 150 }, (_, order) => locks.acquire(`order:${order}`)));
  const { code, stdout } = await cli('metrics');
  assert.equal(code, 0);
  run(['check', 'metrics'], stdout);

  const names = [...stdout.matchAll(/^mongo_locked_job_state\{name="([^\n]*)",state="ok"\} 1$/gm)];
  const unescaped = (text) => text.replace(/\\(.)/g, (_, c) => (c === 'n' ? '\n' : c));
  assert.deepEqual(names.map(([, name]) => unescaped(name)).sort(), ODD.toSorted());
  assert.match(stdout, /^mongo_locked_jobs\{state="failing"\} 1$/m);
  assert.match(stdout, /^mongo_locked_locks_held 156$/m);
  assert.equal(stdout.match(/^mongo_locked_lock_holders/gm).length, 100);
  assert.ok(!(await cli.terminal('CLI metrics').result()).stdout.includes('\x1b[31m'));
});

test('the alert rules fire for a job that stays wrong, and for missing metrics', () => {
  const state = (name, state, values) => ({
    series: `mongo_locked_job_state{name="${name}",state="${state}"}`,
    values,
  });
  const firing = (eval_time, alerts) => ({
    expr: 'ALERTS{alertstate="firing"}',
    eval_time,
    exp_samples: alerts.map((labels) => ({ labels: `ALERTS{alertstate="firing",${labels}}`, value: 1 })),
  });
  const input_series = [
    { series: 'mongo_locked_jobs{state="ok"}', values: '1x10 0x20' },
    state('broken', 'failing', '1x10 stale'),
    state('retried', 'failing', '1x2 stale'),
    state('gone', 'overdue', '1x10 stale'),
    state('idle', 'paused', '1x10 stale'),
  ];
  const promql_expr_test = [
    firing('1m', []),
    firing('6m', [
      'alertname="JobFailing",name="broken",severity="warning"',
      'alertname="JobOverdue",name="gone",severity="critical"',
    ]),
    firing('25m', ['alertname="JobMetricsMissing",severity="warning"']),
  ];
  const [rules, file] = [
    fileURLToPath(new URL('../../docs/alerts.yml', import.meta.url)),
    join(temporaryDirectory(), 'test.yml'),
  ];
  writeFileSync(
    file,
    JSON.stringify({ rule_files: [rules], tests: [{ interval: '1m', input_series, promql_expr_test }] }),
  );
  assert.match(run(['test', 'rules', file]), /SUCCESS/);
});
