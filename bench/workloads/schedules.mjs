// Many schedules that all fire at the same moment, in several processes.

import { setTimeout as pause } from 'node:timers/promises';
import { oursInNode, scheduler } from '../contenders.mjs';
import { judge, median, sum } from '../statistics.mjs';

const [PROCESSES, TICKS] = [3, 5];
const PERIOD = 20_000;

/** By then the processes that lost a tick have seen that it is done. */
const SETTLING = 14_000;
const IDLE_SECONDS = 5;

export const until = (time) => pause(time - Date.now());

/** The row for `count` jobs that should each have started once at each of these ticks. */
export async function tally(remotes, ticks, count) {
  const counts = await Promise.all(remotes.map((one) => one.call('census')));
  const byTick = ticks.map((tick) => counts.flatMap(({ starts }) => starts.filter(([at]) => at === tick)));
  const delays = byTick.map((starts) => starts.map(([tick, , start]) => (start - tick) / 1000));
  const lasts = delays.map((ofTick) => Math.max(...ofTick));
  const wrong = (starts) => Math.max(starts.length, count) - new Set(starts.map(([, name]) => name)).size;
  return {
    label: scheduler.label,
    kind: 'ours',
    value: median(lasts),
    range: [Math.min(...lasts), Math.max(...lasts)],
    typical: median(delays.flat()),
    most: Math.max(...counts.map(({ mostRunning }) => mostRunning)),
    wrong: sum([...byTick.map(wrong), ...counts.map(({ errors }) => errors)]),
  };
}

export const schedules = (topology, { id, group, size = 1000, seconds = 2 } = {}) => ({
  id: id ?? (topology === 'standalone' ? 'schedules' : 'schedules-rs'),
  group,
  title: `${size.toLocaleString('en')} schedules in each of 3 processes, ${topology.replace('one-member ', '')}`,
  contenders: [oursInNode],
  topology,

  async compare(stage, pace) {
    const [count, rounds] = [pace.size(size), pace.rounds(TICKS)];
    const remotes = await stage.start(scheduler, { processes: PROCESSES });
    await remotes[0].call('age', { count });
    await Promise.all(
      remotes.map((one) => one.call('schedule', { count, cron: `@every ${PERIOD}ms`, work: 100 })),
    );

    const first = Math.ceil((Date.now() + SETTLING) / PERIOD) * PERIOD;
    const ticks = Array.from({ length: rounds }, (_, round) => first + round * PERIOD);
    await until(ticks.at(-1) + SETTLING);
    const idle = await stage.commandsWithin(IDLE_SECONDS * 1000);

    const row = { ...(await tally(remotes, ticks, count)), idle };
    return {
      unit: 's to a tick’s last start',
      columns: { typical: 's to the median start', idle: 'Commands in 5 idle seconds', wrong: 'Wrong' },
      rows: [row],
      targets: [
        judge([row], 'the latest start of all', ({ range }) => range[1], ['at most', seconds, ' s']),
        judge(
          [row],
          'commands a second from an idle process',
          ({ idle }) => idle / IDLE_SECONDS / PROCESSES,
          ['at most', 1],
        ),
        judge([row], 'errors, and runs missed or doubled', (one) => one.wrong, ['at most', 0]),
      ],
    };
  },
});
