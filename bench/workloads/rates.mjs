// Rate limits: how closely clients keep to a rate, how fast it decides, and what its waiters cost.

import { now } from '../clock.mjs';
import { limiters, oursInNode, throttled } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge, mostWithin } from '../statistics.mjs';
import { fasterThanPeers, race } from './shared.mjs';

const PER_SECOND = 100;
const rate = `${PER_SECOND}/s`;
const common = { group: 'rates', topology: 'one-member replica set', contenders: [oursInNode] };

/** The round trip of each process. */
const LINKS = {
  'links of 0 ms': [0, 0, 0, 0],
  'links of 80 ms': [80, 80, 80, 80],
  'half on each': [0, 0, 80, 80],
};
const CLIENTS_EACH = 5;
const WARM_UP = 2000;

async function saturate(stage, roundTrips, ms) {
  const [uriVia, remotes] = [stage.database(), []];
  for (const roundTrip of roundTrips) {
    const { entrances } = await stage.link({ roundTrip });
    remotes.push(await stage.launch(throttled, uriVia(entrances[0])));
  }
  await Promise.all(remotes.map((one) => one.call('connect', { size: CLIENTS_EACH })));
  const end = now() + WARM_UP + ms;
  const replies = await Promise.all(remotes.map((one) => one.call('saturate', { rate, end })));
  const starts = replies.map((reply) => reply.starts);
  const counted = (lists) => lists.flat().filter((at) => at >= end - ms && at < end).length;
  return {
    value: (100 * counted(starts)) / ((PER_SECOND * ms) / 1000),
    most: mostWithin(starts.flat(), 1000),
    distant: (100 * counted(starts.filter((_, index) => roundTrips[index] > 0))) / counted(starts),
  };
}

export const saturation = {
  ...common,
  id: 'saturate',
  title: `20 clients saturate \`${rate}\` for 30 s`,

  async compare(stage, pace) {
    const rows = [];
    for (const [links, roundTrips] of Object.entries(LINKS)) {
      const figures = await stage.aside((own) => saturate(own, roundTrips, pace.size(30_000)));
      rows.push({ label: `${links} (Node)`, links, kind: 'ours', ...figures });
    }
    return {
      unit: '% of the rate used',
      columns: { most: 'Most starts in a second', distant: '% of the starts at 80 ms' },
      rows,
      targets: rows.flatMap((row) => [
        judge([row], `rate used, ${row.links}`, ({ value }) => value, ['at least', 97, '%']),
        judge([row], `starts in any second, ${row.links}`, ({ most }) => most, ['at most', PER_SECOND + 1]),
      ]),
    };
  },
};

/** The target is a multiple of the peer's decisions a second. */
export const decisions = ({ id, callers, warmUp, turn, target }) => ({
  ...common,
  id,
  title: `${callers === 1 ? 'One caller' : `${callers} callers`} of a rate that is not the limit, replica set`,
  topology: 'replica set',
  contenders: limiters,

  async compare(stage, pace) {
    const rows = await race(stage, limiters, { rounds: pace.rounds(5) }, async ([remote], { isWarmUp }) => {
      const request = {
        name: freshName(),
        names: 1,
        extent: { callers, ms: pace.size(isWarmUp ? warmUp : turn) },
      };
      const { count, ms, writes } = await stage.withWrites(() => remote.call('cycles', request));
      return { value: (1000 * count) / ms, writes: writes / count };
    });
    return {
      unit: 'decisions/s',
      columns: { writes: 'Writes a decision' },
      rows,
      targets: [fasterThanPeers(rows, target)],
    };
  },
});

export const waiters = {
  ...common,
  id: 'rate-waiters',
  title: `10,000 callers wait for \`${rate}\` in one client`,

  async compare(stage, pace) {
    const [[remote], seconds] = [await stage.start(throttled), pace.size(20)];
    await remote.call('connect', { size: 1 });
    const { commands, writes } = await stage.countsDuring(seconds * 1000, () =>
      remote.call('queue', { rate, callers: pace.size(10_000) }),
    );
    const { served } = await remote.call('census');
    const rows = [
      {
        label: throttled.label,
        kind: 'ours',
        value: (commands - writes) / seconds,
        bookings: writes / seconds,
        starts: served / seconds,
      },
    ];
    return {
      unit: 'Commands/s besides bookings',
      columns: { bookings: 'Bookings/s', starts: 'Starts/s' },
      rows,
      targets: [judge(rows, 'commands a second besides bookings', ({ value }) => value, ['at most', 3])],
    };
  },
};
