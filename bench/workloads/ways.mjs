// The Node package over the application's client and in WebAssembly, against the native addon with its own driver.

import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { root } from '../checkout.mjs';
import { inWasm, oursInNode, overClient } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge, takeTurns } from '../statistics.mjs';
import { race } from './shared.mjs';

const contenders = [{ ...oursInNode, kind: 'floor' }, { ...overClient, kind: 'floor' }, inWasm];

/** Node takes thousands of cycles to compile the driver and the module. */
const WARM_UP = 15_000;

export const ways = {
  id: 'ways',
  topology: 'standalone',
  title: "One caller over Node's driver, standalone",
  contenders,

  async compare(stage, pace) {
    const rows = await race(
      stage,
      contenders,
      { rounds: pace.rounds(21) },
      async ([remote], { isWarmUp }) => {
        const extent = { callers: 1, ms: pace.size(isWarmUp ? WARM_UP : 400) };
        const { count, ms } = await remote.call('cycles', { name: freshName(), extent });
        return { value: (1000 * count) / ms };
      },
    );
    const ratio = ({ value }) => value / rows[0].value;
    return {
      unit: 'cycles/s',
      rows,
      targets: [judge(rows, 'WebAssembly against native', ratio, ['at least', 0.7, '×'])],
    };
  },
};

export const wasmStart = {
  id: 'wasm-start',
  topology: 'standalone',
  title: 'From the import to a first lock in WebAssembly',
  contenders: [],

  async compare(stage, pace) {
    const sources = [
      { label: '`memory://` (Node)', kind: 'ours', args: () => ['memory://'] },
      {
        label: "the application's client, connected (Node)",
        kind: 'ours',
        args: () => [stage.uri(), 'client'],
      },
      { label: 'a URI, which loads the driver (Node)', kind: 'ours', args: () => [stage.uri()] },
    ];
    const env = { ...process.env, MONGO_LOCKED_RUNTIME: 'wasm' };
    const rows = await takeTurns(sources, pace.rounds(9), async ({ args }) => {
      const command = [join(root, 'bench/first-use.mjs'), ...args()];
      return {
        value: JSON.parse((await promisify(execFile)(process.execPath, command, { env })).stdout).untilLock,
      };
    });
    const megabytes = gzipSync(readFileSync(join(root, 'npm/dist/bridge/wasm-module.js'))).length / 1e6;
    const timeWith = (what, row) => judge([row], `with ${what}`, ({ value }) => value, ['under', 150, ' ms']);
    const targets = [
      ...['`memory://`', "the application's client", 'a URI'].map((what, index) =>
        timeWith(what, rows[index]),
      ),
      judge(rows.slice(0, 1), 'the module, gzipped', () => megabytes, ['under', 1.5, ' MB']),
    ];
    return { unit: 'ms', rows, targets };
  },
};
