// Many calls at once, over a link that is slow, stalls or is reset.

import { setTimeout as pause } from 'node:timers/promises';
import { until } from '../../tests/rig/until.mjs';
import { oursInNode, underLoad } from '../contenders.mjs';
import { judge } from '../statistics.mjs';

const ROUND_TRIPS = [2, 20, 80];
const MEBIBYTE = 2 ** 20;
const LONG = 600_000;
const NONE = ['at most', 0];
const name = 'job';

const common = { group: 'load', topology: 'standalone', contenders: [oursInNode] };
const row = (label, figures) => ({ label: `${label} (Node)`, kind: 'ours', ...figures });
const at = (rows, ms) => rows.filter(({ roundTrip }) => roundTrip === ms);

/** A row for each round trip, each from new processes and a new database. */
async function overRoundTrips(stage, measure) {
  const rows = [];
  for (const roundTrip of ROUND_TRIPS) {
    const figures = await stage.aside((own) => measure(own, roundTrip));
    rows.push(row(`${roundTrip} ms`, { roundTrip, ...figures }));
  }
  return rows;
}

/** Starts a worker behind a new link. `neighbour` starts another on its database, with no link between. */
async function behindLink(stage, { roundTrip, clients, options } = {}) {
  const uriVia = stage.database();
  const link = await stage.link({ roundTrip, clients });
  const uris = link.entrances.map(uriVia);
  const remote = await stage.launch(underLoad, uris[0]);
  if (clients > 1 || options) await remote.call('connect', { uris, options });
  return { remote, link, neighbour: () => stage.launch(underLoad, uriVia()) };
}

/** Acquires leases that a measurement starts from, and so cannot do without. */
async function gather(remote, request) {
  await remote.call('gather', { name, ...request });
  const { held } = await remote.call('census');
  if (held < request.count) throw new Error(`Only ${held} of ${request.count} leases were acquired`);
}

/** Waits until `count` calls have been served or have failed. */
function settled(remote, count) {
  const census = async () => {
    const counts = await remote.call('census');
    return counts.served + counts.failed >= count && counts;
  };
  return until(census, { timeout: 60_000, interval: 100, what: `${count} calls to end` });
}

export const stall = {
  ...common,
  id: 'stall',
  topology: 'one-member replica set',
  title: 'A 12 s stall, with 5,000 leases held and 5,000 calls pending',

  async compare(stage, pace) {
    const count = pace.size(5000);
    const measure = async (own, clients) => {
      const { remote, link } = await behindLink(own, { clients });
      await gather(remote, { count, ttl: pace.size(30_000) });
      // A lease is trusted for 25 s of its 30, so this stall ends 6 s before the deadline.
      await pause(pace.size(7000));
      await link.stall();
      await remote.call('insist', { name: 'pending', count });
      await pause(pace.size(12_000));
      await link.resume();
      const resumed = await remote.call('census');
      // By then, a lease that has not been renewed since the stall is lost.
      await pause(pace.size(13_000));
      const { held, served, lastServedAt } = await remote.call('census');
      const drained = served === count ? (lastServedAt - resumed.at) / 1000 : NaN;
      return { value: count - held, sockets: await link.peakSockets(), served, drained };
    };
    const rows = [
      row('1 client', await stage.aside((own) => measure(own, 1))),
      row('20 clients', await stage.aside((own) => measure(own, 20))),
    ];
    return {
      unit: 'Leases lost',
      columns: { sockets: 'Most sockets a client', served: 'Calls served', drained: 'All served after, s' },
      rows,
      targets: ['1 client', '20 clients'].flatMap((who, index) => [
        judge([rows[index]], `leases lost, ${who}`, ({ value }) => value, NONE),
        judge([rows[index]], `sockets a client, ${who}`, ({ sockets }) => sockets, ['at most', 64]),
      ]),
    };
  },
};

export const releases = {
  ...common,
  id: 'releases',
  title: '3,000 releases at once, of which 15 have a waiter',

  async compare(stage, pace) {
    const [count, waiters] = [pace.size(3000), pace.size(15)];
    const rows = await overRoundTrips(stage, async (own, roundTrip) => {
      const { remote, link, neighbour } = await behindLink(own, { roundTrip });
      const other = await neighbour();
      const release = async (name, waiters) => {
        await gather(remote, { name, count });
        await other.call('ask', { name, count: waiters, step: Math.floor(count / (waiters || 1)) });
        await pause(500);
        return (await remote.call('releaseAll')).ms;
      };
      const [plain, value] = [await release('plain', 0), await release('awaited', waiters)];
      const failed = (await remote.call('census')).failed + (await settled(other, waiters)).failed;
      return { value, plain, failed, sockets: await link.peakSockets() };
    });
    return {
      unit: 'ms',
      columns: { plain: 'ms with no waiter', failed: 'Failed', sockets: 'Most sockets' },
      rows,
      targets: [
        judge(at(rows, 80), 'failures at 80 ms', ({ failed }) => failed, NONE),
        judge(at(rows, 80), 'time against no waiter', ({ value, plain }) => value / plain, [
          'at most',
          2,
          '×',
        ]),
      ],
    };
  },
};

export const busyNames = {
  ...common,
  id: 'busy',
  title: '2,000 tries or waits on busy names, and one call on a free name',

  async compare(stage, pace) {
    const count = pace.size(2000);
    const measure = async (own, roundTrip, { waits }) => {
      const { remote, neighbour } = await behindLink(own, { roundTrip });
      await gather(await neighbour(), { count, ttl: LONG });
      await remote.call('cycle', { name: 'warm-up' });
      await remote.call(waits ? 'waitForBusy' : 'tryBusy', { name, count });
      // Longer than the 10 s after which a call that has not reached the queue fails.
      const timedOut = waits && pause(pace.size(11_000));
      await pause(50);
      const { ms } = await remote.call('cycle', { name: 'free' });
      const { failed, unexpected } = await (waits
        ? timedOut.then(() => remote.call('census'))
        : settled(remote, count));
      if (unexpected > 0) throw new Error('Two callers held a lock at once');
      return { ms, failed };
    };
    const rows = await overRoundTrips(stage, async (own, roundTrip) => {
      const tries = await own.aside((one) => measure(one, roundTrip, { waits: false }));
      const waits = await own.aside((one) => measure(one, roundTrip, { waits: true }));
      return { value: tries.ms, failedTries: tries.failed, amongWaits: waits.ms, failedWaits: waits.failed };
    });
    const slowest = ({ value, amongWaits }) => Math.max(value, amongWaits) / 1000;
    return {
      unit: 'Free name among tries, ms',
      columns: { failedTries: 'Failed', amongWaits: 'Free name among waits, ms', failedWaits: 'Failed' },
      rows,
      targets: [
        judge(at(rows, 80), 'failures at 80 ms', (one) => one.failedTries + one.failedWaits, NONE),
        judge(at(rows, 80), 'the free name', slowest, ['at most', 2, ' s']),
      ],
    };
  },
};

export const reset = {
  ...common,
  id: 'reset',
  title: '1,000 callers on their own names, and one reset of the connections',

  async compare(stage, pace) {
    const rows = await overRoundTrips(stage, async (own, roundTrip) => {
      const { remote, link } = await behindLink(own, { roundTrip });
      const rateWithin = async (ms) => {
        const start = await remote.call('census');
        const end = await pause(pace.size(ms)).then(() => remote.call('census'));
        return { rate: (1000 * (end.served - start.served)) / (end.at - start.at), failed: end.failed };
      };
      await remote.call('loop', { name, count: pace.size(1000) });
      await pause(pace.size(1500));
      const before = await link.withBusyShare(() => rateWithin(3000));
      await link.reset();
      await pause(pace.size(3000));
      const { rate, failed } = await rateWithin(2000);
      return { value: before.rate, after: rate, failed, busy: 100 * before.busy };
    });
    const recovered = ({ value, after }) => (100 * after) / value;
    return {
      unit: 'cycles/s before',
      columns: { after: '3 to 5 s after', failed: 'Failed', busy: 'Proxy busy, %' },
      rows,
      targets: [judge(at(rows, 20), 'rate within 5 s, at 20 ms', recovered, ['at least', 80, '%'])],
    };
  },
};

export const renewals = {
  ...common,
  id: 'renewals',
  title: '2,000 leases held while their client tries the same names',

  async compare(stage, pace) {
    const [count, ttl] = [pace.size(2000), pace.size(10_000)];
    const rows = await overRoundTrips(stage, async (own, roundTrip) => {
      const { remote } = await behindLink(own, { roundTrip });
      await remote.call('gather', { name, count, ttl });
      await remote.call('tryBusy', { name, count, every: ttl / 10 });
      await pause(1.2 * ttl);
      const { held, served, failed, unexpected } = await remote.call('census');
      if (held + unexpected > count) throw new Error('Two callers held a lock at once');
      return { value: count - held, served, failed };
    });
    return {
      unit: 'Leases lost',
      columns: { served: 'Tries answered', failed: 'Failed' },
      rows,
      targets: [judge(at(rows, 80), 'leases lost at 80 ms', ({ value }) => value, NONE)],
    };
  },
};

export const slowLink = {
  ...common,
  id: 'slow-link',
  title: '50 leases with a short TTL',

  async compare(stage, pace) {
    const count = pace.size(50);
    const cases = [];
    for (const roundTrip of [...ROUND_TRIPS, 250]) {
      cases.push({
        roundTrip,
        ttl: roundTrip === 250 ? 2000 : 1000,
        ...(await behindLink(stage, { roundTrip })),
      });
    }
    // Side by side, since they are nearly idle.
    const rows = await Promise.all(
      cases.map(async ({ roundTrip, ttl, remote, link }) => {
        await remote.call('gather', { name, count, ttl });
        await pause(pace.size(12_000));
        const value = count - (await remote.call('census')).held;
        const sockets = await link.peakSockets();
        return row(`${roundTrip} ms, TTL ${ttl / 1000} s`, { roundTrip, value, sockets });
      }),
    );
    return {
      unit: 'Leases lost',
      columns: { sockets: 'Most sockets' },
      rows,
      targets: [
        judge(at(rows, 80), 'leases lost at 80 ms, TTL 1 s', ({ value }) => value, NONE),
        judge(at(rows, 250), 'leases lost at 250 ms, TTL 2 s', ({ value }) => value, NONE),
      ],
    };
  },
};

export const pending = {
  ...common,
  id: 'pending',
  title: '100,000 pending calls',

  async compare(stage, pace) {
    const count = pace.size(100_000);
    const measure = async (own, { isQueued }) => {
      const { remote, link, neighbour } = await behindLink(own, { options: { timeout: LONG } });
      await remote.call('cycle', { name: 'warm-up' });
      if (isQueued) await gather(await neighbour(), { count: 1, ttl: LONG });
      else await link.stall();

      const before = (await remote.memory()).resident;
      await remote.call('ask', { name, count, step: isQueued ? 0 : 1 });
      // The engine takes the calls in on its own thread, and what it repeats may add to them.
      let most = 0;
      for (let reading = 0; reading < 5; reading++) {
        await pause(pace.size(1000));
        most = Math.max(most, (await remote.memory()).resident - before);
      }
      const { served, failed } = await remote.call('census');
      if (served + failed > 0) throw new Error(`${served + failed} calls did not stay pending`);
      return { value: most / MEBIBYTE, each: most / count };
    };
    const rows = [
      row('Distinct names, stalled link', await stage.aside((own) => measure(own, { isQueued: false }))),
      row('One held name', await stage.aside((own) => measure(own, { isQueued: true }))),
    ];
    const larger = rows.toSorted((a, b) => a.value - b.value).slice(-1);
    return {
      unit: 'MB added',
      columns: { each: 'Bytes a call' },
      rows,
      targets: [judge(larger, 'resident memory added', ({ value }) => value, ['at most', 340, ' MB'])],
    };
  },
};
