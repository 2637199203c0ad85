// Runs the workers. Each says `idle`; on a cue it takes the lock, reads the counter and says `read`; on the
// next it writes the counter plus one, releases, and is `idle` again.

import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { spawnChild, temporaryDirectory } from '../../tests/rig/index.mjs';
import { rustProgram } from '../../tests/workers/index.mjs';
import { Board } from './board.mjs';

const PROGRAMS = {
  Node: [process.execPath, fileURLToPath(new URL('worker.mjs', import.meta.url))],
  Rust: [rustProgram('demo-worker')],
};
const WORKERS = [
  { language: 'Node', style: 'fixed', api: 'acquireLock()' },
  { language: 'Rust', style: 'async', api: 'macro, async fn', doomed: true },
  { language: 'Node', style: 'queued', api: 'withLock()' },
  { language: 'Rust', style: 'sync', api: 'macro, sync fn' },
];
const TURNS = 5;
const FATAL_TURN = 2;
const WORK_MS = 250;
const REST_MS = 1000;

export const INCREMENTS = WORKERS.length * TURNS;

/** Has every worker add to a new counter, and gives the count that they reach. */
export async function count({ uri, locked }) {
  const counter = join(temporaryDirectory(), 'counter');
  writeFileSync(counter, '0');
  const lock = `demo:${randomUUID()}`;

  async function start({ language, style }) {
    const [program, ...args] = [...PROGRAMS[language], locked ? style : 'unlocked', lock, counter];
    const child = spawnChild(program, args, { env: { MONGO_LOCKED_URI: uri } });
    await child.next({ event: 'idle' });
    return child;
  }

  const children = await Promise.all(WORKERS.map(start));
  const board = new Board(WORKERS);

  async function enter(lane) {
    if (locked) board.wait(lane);
    children[lane].send('go');
    const { value, previous } = await children[lane].next({ event: 'read' });
    board.enter(lane, value, previous);
    await sleep(WORK_MS);
  }

  async function work(worker, lane) {
    for (let turn = 0; turn < TURNS; turn++) {
      await enter(lane);
      if (locked && worker.doomed && turn === FATAL_TURN) {
        board.kill(lane, children[lane].pid);
        await children[lane].kill();
        children[lane] = await start(worker);
        await enter(lane);
      }
      board.leave(lane);
      children[lane].send('write');
      await children[lane].next({ event: 'idle' });
      await sleep(Math.random() * (locked ? REST_MS : WORK_MS));
    }
    children[lane].closeStdin();
    await children[lane].exit();
  }

  await Promise.all(WORKERS.map(work));
  return Number(readFileSync(counter, 'utf8'));
}
