// What it takes to run and to see many jobs: a cap on each process, the list of jobs, and a long crontab.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { temporaryDirectory } from '../../tests/rig/index.mjs';
import { inTheShell, oursInNode, scheduler } from '../contenders.mjs';
import { judge, takeTurns } from '../statistics.mjs';
import { tally, until } from './schedules.mjs';

const common = { group: 'operating', topology: 'standalone', contenders: [oursInNode] };
const nextTick = (period) => Math.ceil((Date.now() + period / 2) / period) * period;

function start(uri, ...args) {
  const [file, flags] = inTheShell.command(uri);
  return spawn(file, [...flags, ...args], { stdio: ['ignore', 'pipe', 'ignore'] });
}

const peakMegabytes = ({ pid }) =>
  readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmHWM:\s*(\d+)/)[1] / 1024;

export const fullFleet = {
  ...common,
  id: 'max-jobs',
  title: '300 jobs on one tick, in 3 processes with `maxJobs: 10`',

  async compare(stage, pace) {
    const [count, maxJobs, period] = [pace.size(300), 10, 10_000];
    const remotes = await stage.start(scheduler, { processes: 3 });
    await Promise.all(
      remotes.map((one) => one.call('schedule', { count, cron: `@every ${period}ms`, work: 100, maxJobs })),
    );
    const first = nextTick(period);
    const ticks = Array.from({ length: pace.rounds(3) }, (_, round) => first + round * period);
    await until(ticks.at(-1) + period - 1000);

    const row = await tally(remotes, ticks, count);
    return {
      unit: 's to a tick’s last start',
      columns: { most: 'Most at once in a process', wrong: 'Wrong' },
      rows: [row],
      targets: [
        judge([row], 'runs at once in a process', ({ most }) => most, ['at most', maxJobs]),
        judge([row], 'errors, and runs missed or doubled', (one) => one.wrong, ['at most', 0]),
      ],
    };
  },
};

export const jobList = {
  ...common,
  id: 'jobs',
  title: '`mongo-locked jobs` over 10,000 jobs with full histories',

  async compare(stage, pace) {
    const [[remote], count] = [await stage.start(scheduler), pace.size(10_000)];
    await remote.call('age', { count: 1 });
    const locks = stage.locksOf(remote);
    const history = await locks.findOne({ _id: { history: 'job:0' } });
    let stored = 1;

    async function measure(jobs) {
      const copies = Array.from({ length: jobs - stored }, () => ({
        ...history,
        _id: { history: `job:${stored++}` },
      }));
      if (copies.length > 0) await locks.insertMany(copies);
      const [began, child] = [performance.now(), start(remote.uri, 'jobs')];
      // A full pipe keeps it alive to be looked at. In a quick run it has too little to print for that.
      await once(child.stdout, 'readable');
      const megabytes = jobs < 5000 ? NaN : peakMegabytes(child);
      const lines = (await text(child.stdout)).split('\n');
      if (lines.length !== jobs + 2) throw new Error(`It listed ${lines.length - 2} jobs of ${jobs}.`);
      return { value: (performance.now() - began) / 1000, megabytes };
    }
    const [row] = await takeTurns([inTheShell], pace.rounds(5), () => measure(count));
    const large = await measure(4 * count);
    const rows = [{ ...row, largeSeconds: large.value, largeMegabytes: large.megabytes }];
    return {
      unit: 's',
      columns: { megabytes: 'MB', largeSeconds: 's for four times as many', largeMegabytes: 'MB for those' },
      rows,
      targets: [
        judge(rows, 'time', ({ value }) => value, ['under', 2, ' s']),
        judge(rows, 'memory for four times as many', (one) => one.largeMegabytes / one.megabytes, [
          'under',
          1.5,
          '×',
        ]),
      ],
    };
  },
};

export const crontab = {
  ...common,
  id: 'crontab',
  title: 'A crontab of 200 lines',

  async compare(stage, pace) {
    const [count, period, file, uri] = [
      pace.size(200),
      5000,
      join(temporaryDirectory(), 'crontab'),
      stage.uri(),
    ];
    writeFileSync(
      file,
      Array.from({ length: count }, (_, job) => `# name: ${job}\n*/5 * * * * * true\n`).join(''),
    );
    const child = start(uri, 'crontab', file, '--grace', 'forever');
    const [first, rounds] = [nextTick(period), pace.rounds(3)];
    await until(first + rounds * period - 500);
    const megabytes = peakMegabytes(child);
    child.kill();
    await once(child, 'exit');

    const histories = await stage
      .locksOf({ uri })
      .find({ runs: { $exists: true } })
      .toArray();
    const runs = histories
      .flatMap(({ runs }) => Object.values(runs))
      .filter(({ tick, outcome }) => tick >= first && outcome === 'succeeded');
    const last = Math.max(...runs.map(({ tick, finishedAt }) => (finishedAt - tick) / 1000));
    const rows = [
      {
        label: inTheShell.label,
        kind: 'ours',
        value: megabytes,
        last,
        wrong: Math.abs(rounds * count - runs.length),
      },
    ];
    return {
      unit: 'MB',
      columns: { last: 's to a tick’s last end', wrong: 'Wrong' },
      rows,
      targets: [
        judge(rows, 'memory', ({ value }) => value, ['under', 50, ' MB']),
        judge(rows, 'runs missed or doubled', ({ wrong }) => wrong, ['at most', 0]),
      ],
    };
  },
};
