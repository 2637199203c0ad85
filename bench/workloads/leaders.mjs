// How soon after a leader is stopped the next one leads, and a watcher knows, over a distant link.

import { setTimeout as pause } from 'node:timers/promises';
import { candidate, oursInNode } from '../contenders.mjs';
import { judge, median } from '../statistics.mjs';

const ROUND_TRIP = 80;
const HAND_OVERS = 20;

/** Long enough to be in the queue and past any quick polling, and random so that a stop falls anywhere between two polls. */
const termOfOffice = () => pause(3000 + 1000 * Math.random());

export const leaders = (topology) => ({
  id: topology === 'standalone' ? 'leaders' : 'leaders-rs',
  title: `A leader steps down, 80 ms from the server, ${topology === 'standalone' ? topology : 'replica set'}`,
  contenders: [oursInNode],
  topology,

  async compare(stage, pace) {
    const [{ entrances }, uriVia] = [
      await stage.link({ roundTrip: ROUND_TRIP, clients: 3 }),
      stage.database(),
    ];
    let [leader, successor, watcher] = await Promise.all(
      entrances.map((via) => stage.launch(candidate, uriVia(via))),
    );
    await leader.call('stand');
    await watcher.call('see', { after: 0 });

    const [leads, sees] = [[], []];
    while (leads.length < pace.size(HAND_OVERS)) {
      const { token } = await leader.call('lead');
      await successor.call('stand');
      const [led, seen, stopped] = await Promise.all([
        successor.call('lead'),
        watcher.call('see', { after: token }),
        termOfOffice().then(() => leader.call('stop')),
      ]);
      leads.push((led.at - stopped.at) / ROUND_TRIP);
      sees.push((seen.at - stopped.at) / ROUND_TRIP);
      [leader, successor] = [successor, leader];
    }
    const rows = Object.entries({ 'the successor leads': leads, 'a watcher sees it': sees }).map(
      ([label, times]) => ({
        label: `${label} (Node)`,
        event: label,
        kind: 'ours',
        value: median(times),
        range: [Math.min(...times), Math.max(...times)],
      }),
    );
    return {
      unit: 'round trips',
      lowest: true,
      rows,
      targets: rows.map((row) =>
        judge([row], `median until ${row.event}`, ({ value }) => value, ['at most', 3]),
      ),
    };
  },
});
