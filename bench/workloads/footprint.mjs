// What mongo-locked itself costs, with no peer to compare.

import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root } from '../checkout.mjs';
import { ours, oursInNode, oursInRust } from '../contenders.mjs';
import { judge, takeTurns } from '../statistics.mjs';

const MEBIBYTE = 2 ** 20;

export const loading = {
  id: 'import',
  topology: 'standalone',
  title: 'Importing the package and connecting',
  contenders: [oursInNode],

  async compare(stage, pace) {
    const rows = await takeTurns([oursInNode], pace.rounds(9), async () => {
      const args = [join(root, 'bench/first-use.mjs'), stage.uri()];
      const { ms, bytes } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
      return { value: ms, added: bytes / MEBIBYTE };
    });
    return {
      unit: 'ms to import',
      columns: { added: 'MB added once connected' },
      rows,
      targets: [
        judge(rows, 'import', ({ value }) => value, ['under', 30, ' ms']),
        judge(rows, 'resident memory added', ({ added }) => added, ['under', 30, ' MB']),
      ],
    };
  },
};

export const flatMemory = {
  id: 'memory',
  topology: 'standalone',
  title: 'A million cycles on `memory://`',

  async compare(stage, pace) {
    const rows = [];
    for (const contender of ours) {
      const [remote] = await stage.start(contender, { memory: true });
      const run = async (count) => {
        // Like MongoDB, the store keeps a released name for a minute, so fresh names would measure the store.
        const request = { name: 'job', names: 1000, extent: { callers: 64, count: pace.size(count) } };
        return { ...(await remote.call('cycles', request)), mb: (await remote.memory()).resident / MEBIBYTE };
      };
      const [early, late] = [await run(200_000), await run(800_000)];
      const { label, kind } = contender;
      rows.push({ label, kind, value: (1000 * late.count) / late.ms, early: early.mb, late: late.mb });
    }
    return {
      unit: 'cycles/s',
      columns: { early: 'MB after a fifth', late: 'MB at the end' },
      rows,
      targets: [
        judge(rows, 'growth after the first fifth', (row) => row.late - row.early, ['under', 5, ' MB']),
      ],
    };
  },
};

export const macro = {
  id: 'macro',
  topology: 'standalone',
  title: 'The macro against `run`, on `memory://`',

  async compare(stage, pace) {
    const [remote] = await stage.start(oursInRust, { memory: true });
    const forms = [
      { label: '`#[mongo_locked]` (Rust)', kind: 'ours', form: 'macro' },
      { label: '`run` by hand (Rust)', kind: 'floor', form: 'run' },
    ];
    // Many short turns in one process, because the scheduler's moods outweigh the difference.
    const rows = await takeTurns(forms, pace.rounds(101), async ({ form }) => {
      const { count, ms } = await remote.call('cycles', {
        name: 'id',
        names: 1,
        form,
        extent: { callers: 1, count: 300 },
      });
      return { value: (1000 * ms) / count };
    });
    const target = judge(rows, 'time against `run`', ({ value }) => value / rows[1].value, [
      'at most',
      1.05,
      '×',
    ]);
    return { unit: 'µs a call', rows, targets: [target] };
  },
};
