// Draws the demo: a lane for each worker, and a line whenever one of them gets at the counter.

import { stripVTControlCharacters } from 'node:util';

const LANE_WIDTH = 17;
const CODES = { bold: 1, dim: 2, red: 31, green: 32, Rust: 33, Node: 36 };
const colourful = process.stdout.isTTY && process.stdout.hasColors();

const paint = (style, text) => (colourful ? `\x1b[${CODES[style]}m${text}\x1b[0m` : text);

export function heading(title, subtitle) {
  console.log(`\n${paint('bold', title)}\n${paint('dim', subtitle)}\n`);
}

export function score(label, count, expected) {
  const lost = expected - count;
  const bar = paint('green', '█'.repeat(count)) + paint('red', '░'.repeat(Math.max(0, lost)));
  const verdict = lost === 0 ? paint('green', 'no update lost') : paint('red', `${lost} lost`);
  console.log(`  ${label.padEnd(15)}${bar} ${String(count).padStart(3)} of ${expected}, ${verdict}`);
}

export class Board {
  #workers;
  #cells;
  #inside = new Set();
  #start = performance.now();

  constructor(workers) {
    this.#workers = workers;
    this.#cells = workers.map(() => '');
    const languages = workers.map(({ language }) => paint(language, language));
    const apis = workers.map(({ api }) => api);
    print('', languages, '');
    print('', apis, 'counter');
  }

  wait(lane) {
    this.#cells[lane] = paint('dim', '┊ waiting');
  }

  enter(lane, value, previous) {
    if (previous)
      this.#note(
        'green',
        `its lease ${previous.reason}; the next holder is told that ${previous.holder} died`,
      );
    this.#inside.add(lane);
    this.#cells[lane] = paint(this.#workers[lane].language, '█████████');
    const clash = this.#inside.size > 1 ? paint('red', ' clash') : '';
    print(this.#clock(), this.#cells, `${value} → ${value + 1}${clash}`);
  }

  leave(lane) {
    this.#inside.delete(lane);
    this.#cells[lane] = '';
  }

  kill(lane, pid) {
    this.leave(lane);
    print(this.#clock(), this.#cells.with(lane, paint('red', '✗ kill -9')), '');
    this.#note('red', `process ${pid} is killed while it holds the lock, and a new one takes its lane`);
  }

  #note(style, text) {
    print(this.#clock(), [], paint(style, text));
  }

  #clock() {
    return `${((performance.now() - this.#start) / 1000).toFixed(1)}s`;
  }
}

function print(time, cells, remark) {
  const lanes = cells.map((cell) => cell + ' '.repeat(LANE_WIDTH - stripVTControlCharacters(cell).length));
  console.log(`${paint('dim', time.padStart(6))}  ${lanes.join('')}${remark}`.trimEnd());
}
