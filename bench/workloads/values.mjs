// A crowd in one process that asks for one large shared value.

import { oursInNode, valueReader } from '../contenders.mjs';
import { judge } from '../statistics.mjs';
import { withGrowth } from './shared.mjs';

const MEBIBYTE = 2 ** 20;

const CASES = [
  { label: 'a text that is being computed', kind: 'text' },
  { label: 'a text that is stored', kind: 'text', isStored: true },
  { label: 'objects that are being computed', kind: 'objects' },
  { label: 'objects that are stored', kind: 'objects', isStored: true },
];

export const values = {
  id: 'value',
  topology: 'standalone',
  title: '1,000 callers of one 1 MB value',
  contenders: [oursInNode],

  async compare(stage, pace) {
    const rows = [];
    for (const { label, kind, isStored } of CASES) {
      const { bytes, ownBytes, ms, unserved } = await stage.aside(async (own) => {
        const [remote] = await own.start(valueReader);
        if (isStored) await remote.call('ask', { kind, callers: 1 });
        const request = { kind, callers: pace.size(1000), block: isStored ? 300 : 0 };
        const served = await withGrowth([remote], () => remote.call('ask', request));
        return { ...served, ...(await remote.call('drop')) };
      });
      rows.push({
        label: `${label} (Node)`,
        kind: 'ours',
        value: (bytes - ownBytes) / MEBIBYTE,
        own: ownBytes / MEBIBYTE,
        seconds: ms / 1000,
        unserved,
      });
    }
    const worst = (what, figure, target) =>
      judge(rows.slice(0, 1), what, () => Math.max(...rows.map((row) => row[figure])), target);
    return {
      unit: 'MB beyond the copies',
      columns: { own: 'MB of parsed copies', seconds: 's to serve all', unserved: 'Not served' },
      rows,
      targets: [
        worst('memory beyond the parsed copies, at worst', 'value', ['under', 200, ' MB']),
        worst('callers not served', 'unserved', ['at most', 0]),
      ],
    };
  },
};
