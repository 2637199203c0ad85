// Hundreds of separate clients that want one lock.

import { setTimeout as pause } from 'node:timers/promises';
import { until } from '../../tests/rig/until.mjs';
import { fleets, oursInNode } from '../contenders.mjs';
import { judge, median, mostPassed } from '../statistics.mjs';

const [SMALL, LARGE] = [300, 1000];
const NONE = ['at most', 0];
const name = 'job';

/** The time between two arrivals at a queue. It leaves no doubt about their order. */
const GAP = 10;

/** By then every client has its ticket, and has gone to sleep. */
const SETTLING = 6000;

const label = (text) => `${text} (Node)`;
const clientsOf = (size) => `${size.toLocaleString('en')} clients`;

/** Gives the function that starts a worker with so many clients, all on one new database. */
function launcher(stage) {
  const uri = stage.database()();
  return async (contender, size) => {
    const remote = await stage.launch(contender, uri);
    await remote.call('connect', { size });
    return remote;
  };
}

/** Waits until `count` calls have ended, or until it is plain that they will take too long. */
async function ended(remote, count, patience = 120_000) {
  const giveUpAt = Date.now() + patience;
  const census = async () => {
    const counts = await remote.call('census');
    return (counts.ended >= count || Date.now() > giveUpAt) && counts;
  };
  const counts = await until(census, { timeout: 2 * patience, interval: 250, what: `${count} calls to end` });
  return { ...counts, lastEndedAt: counts.ended >= count ? counts.lastEndedAt : NaN };
}

function workload(id, topology, title, compare) {
  const where = topology === 'standalone' ? topology : 'replica set';
  const common = { group: 'fleet', contenders: [oursInNode], topology, compare };
  return { ...common, id: topology === 'standalone' ? id : `${id}-rs`, title: `${title}, ${where}` };
}

async function takeOnce(stage, contender, size, isQueued) {
  const launch = launcher(stage);
  const fleet = await launch(contender, size);
  const holder = isQueued && (await launch(contender, 1));
  if (holder) {
    await holder.call('hold', { name });
    await fleet.call('ask', { name, gap: GAP });
    await pause(SETTLING);
  }
  const start = Date.now();
  await (holder ? holder.call('release') : fleet.call('ask', { name }));
  const { failed, served, lastEndedAt } = await ended(
    fleet,
    size,
    contender.kind === 'peer' ? 45_000 : undefined,
  );
  const ms = lastEndedAt - start;
  return { value: ms / 1000, perGrant: ms / size, failed, passed: isQueued ? mostPassed(served) : NaN };
}

export const herd = (topology) =>
  workload('herd', topology, 'Every client takes one name once', async (stage, pace) => {
    const [rows, targets] = [[], []];
    const measure = async (contender, size, isQueued) => {
      const figures = await stage.aside((own) => takeOnce(own, contender, pace.size(size), isQueued));
      const how = `${clientsOf(size)}, ${isQueued ? 'queued' : 'at once'}`;
      // Not a `peer`, since the report would compare it with the rows of another size too.
      const kind = contender === fleets.ours ? 'ours' : 'other';
      rows.push({ label: label(`${how}: ${contender.label}`), kind, how, ...figures });
      return rows.at(-1);
    };
    for (const isQueued of [false, true]) {
      const small = await measure(fleets.ours, SMALL, isQueued);
      const polling = await measure(fleets.polling, SMALL, isQueued);
      if (!isQueued)
        for (const peer of [fleets['mongo-locks'], fleets.locco]) await measure(peer, SMALL, false);
      const large = await measure(fleets.ours, LARGE, isQueued);
      const time = ({ value }) => value / polling.value;
      const cost = ({ perGrant }) => perGrant / small.perGrant;
      targets.push(
        judge([small], `${small.how}, time against polling`, time, ['at most', 2, '×']),
        judge([large], `${large.how}, a grant against one of ${SMALL}`, cost, ['at most', 1.5, '×']),
      );
    }
    const own = rows.filter(({ kind }) => kind === 'ours');
    const worst = (key) => () => Math.max(...own.map((row) => row[key]).filter(Number.isFinite));
    targets.push(
      judge(own.slice(0, 1), 'errors', worst('failed'), NONE),
      judge(own.slice(0, 1), 'later arrivals that pass one client', worst('passed'), ['at most', 64]),
    );
    const columns = { perGrant: 'ms a grant', failed: 'Errors', passed: 'Most passed by' };
    return { unit: 'All served after, s', columns, rows, targets };
  });

/** The median time to take and release a name that nobody else wants. */
async function otherCycle(remote) {
  const times = [];
  while (times.length < 200) {
    times.push((await remote.call('turn', { name: 'other' })).ms);
    await pause(10);
  }
  return median(times);
}

async function standBy(stage, contender, size, pace) {
  const launch = launcher(stage);
  const leader = await launch(fleets.ours, 1);
  await leader.call('hold', { name });
  const [alone, before] = [await otherCycle(leader), await stage.connections()];
  const candidates = await launch(contender, size);
  await candidates.call('ask', { name, gap: GAP });
  await pause(SETTLING);

  const window = pace.size(10_000);
  const load = async () => (await stage.commandsWithin(window)) / (window / 1000) / size;
  const value = await load();
  const after = await stage.connections();
  const [sockets, streams] = [after.sockets - before.sockets, after.streams - before.streams];
  const idle = { value, sockets: (sockets - streams) / size, streams };
  idle.slowdown = (await otherCycle(leader)) / alone;
  if (contender !== fleets.ours) return idle;

  await stage.freeze(6000);
  await pause(15_000);
  const thawed = await load();
  const lost = Number(!(await leader.call('census')).isHeld) + (await candidates.call('census')).failed;

  const newcomer = await launch(contender, 1);
  await candidates.stop();
  await leader.call('release');
  return { ...idle, thawed, lost, takeover: (await newcomer.call('turn', { name })).ms / 1000 };
}

export const candidates = (topology) =>
  workload('candidates', topology, 'Idle candidates for leader', async (stage, pace) => {
    const rows = [];
    for (const [contender, size] of [
      [fleets.ours, SMALL],
      [fleets.ours, LARGE],
      [fleets.polling, SMALL],
    ]) {
      const figures = await stage.aside((own) => standBy(own, contender, pace.size(size), pace));
      rows.push({ label: label(`${clientsOf(size)}: ${contender.label}`), kind: contender.kind, ...figures });
    }
    const worst = (what, key, bound) =>
      judge(rows.slice(0, 1), what, () => Math.max(rows[0][key], rows[1][key]), ['at most', ...bound]);
    return {
      unit: 'Commands a second, each',
      columns: {
        streams: 'Change streams',
        sockets: 'Other sockets, each',
        slowdown: "Another name's cycle, ×",
        thawed: 'Commands after a freeze',
        takeover: 'Takeover from the dead, s',
      },
      rows,
      targets: [
        worst('commands a second, each', 'value', [0.5]),
        worst('sockets, each, besides those of streams', 'sockets', [3]),
        worst('change streams', 'streams', [32]),
        worst("another name's cycle", 'slowdown', [2, '×']),
        worst('commands a second, 15 s after a freeze of 6 s', 'thawed', [0.5]),
        worst('leases and calls lost to the freeze', 'lost', [0]),
        worst('a newcomer waits, once all are killed', 'takeover', [5.1, ' s']),
      ],
    };
  });

/** Each gives how long the last client waited, and what went wrong. */
const MIXES = {
  async '1,000 clients call `once` with a `wait`'(launch, pace) {
    const size = pace.size(LARGE);
    const fleet = await launch(fleets.ours, size);
    const start = Date.now();
    await fleet.call('once', { name, hold: 1000 });
    const { failed, ran, lastEndedAt } = await ended(fleet, size);
    return { ms: lastEndedAt - start, failed: failed + Math.abs(ran - 1) };
  },

  async 'A writer among 1,000 readers that keep coming back'(launch, pace) {
    const [readers, writer] = [await launch(fleets.ours, pace.size(LARGE)), await launch(fleets.ours, 1)];
    await readers.call('loop', { name, callers: 1, hold: 2000, options: { shared: true } });
    await pause(3000);
    const { ms } = await writer.call('turn', { name });
    const hasServedAll = async () => new Set((await readers.call('census')).served).size === pace.size(LARGE);
    await until(hasServedAll, { timeout: 120_000, interval: 500, what: 'every reader to have had a turn' });
    return { ms, failed: (await readers.call('census')).failed };
  },

  async 'Three latecomers at a semaphore of 200 that 600 callers keep full'(launch, pace) {
    const [regulars, late] = [await launch(fleets.ours, 4), await launch(fleets.ours, 3)];
    const options = { limit: pace.size(200) };
    await regulars.call('loop', { name, callers: pace.size(150), hold: 4000, options });
    await pause(3000);
    const start = Date.now();
    await late.call('ask', { name, options });
    const { failed, lastEndedAt } = await ended(late, 3);
    return { ms: lastEndedAt - start, failed: failed + (await regulars.call('census')).failed };
  },
};

export const mixes = (topology) =>
  workload('mixes', topology, 'Other kinds of lock in a crowd', async (stage, pace) => {
    const rows = [];
    for (const [title, measure] of Object.entries(MIXES)) {
      const { ms, failed } = await stage.aside((own) => measure(launcher(own), pace));
      rows.push({ label: label(title), kind: 'ours', value: ms / 1000, failed });
    }
    const faults = () => rows.reduce((total, { value, failed }) => total + failed + Number.isNaN(value), 0);
    return {
      unit: 'Served after, s',
      columns: { failed: 'Errors' },
      rows,
      targets: [judge(rows.slice(0, 1), 'errors, second runs and starved callers', faults, NONE)],
    };
  });
