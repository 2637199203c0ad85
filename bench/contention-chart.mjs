import { card, escaped, MARGIN, WIDTH } from './chart.mjs';
import { combinations, GOAL, SPACE } from './workloads/contention.mjs';

const GRID_FROM = 256;
const CELL = { width: 28, height: 19 };
const ROWS = combinations('kind', 'wait');
const COLUMNS = combinations('hold', 'size', 'callers');
const HEADING = 96;
const PANEL = HEADING + CELL.height * ROWS.length;

const STYLE = `
  .met { fill: #2da44e55 } .near { fill: #d4a72c77 } .far { fill: #e5534b88 }
  .cell { font-size: 11px }`;

const HEADINGS = {
  hold: ['Hold', (ms) => `${ms} ms`],
  size: ['Clients', String],
  callers: ['Callers in each', String],
};

/** A grid for each of the results that have cells. A cell has our use of the lock, as a percentage of the polling lock's. */
export function contentionChartOf(results) {
  const measured = results.filter(({ cells }) => cells);
  const panels = measured.flatMap((result, index) => panel(result, PANEL * index + HEADING));
  const title = "Use of a contended lock, as a percentage of a polling lock's";
  return card(title, PANEL * measured.length + MARGIN, panels, STYLE);
}

function panel({ title, cells }, top) {
  return [
    `<text class="title" x="${MARGIN}" y="${top - 66}">${escaped(title)}</text>`,
    `<text class="note" x="${WIDTH - MARGIN}" y="${top - 66}" text-anchor="end">% of the polling lock's use</text>`,
    ...Object.keys(HEADINGS).flatMap((axis, line) => heading(axis, top - 42 + 18 * line)),
    ...ROWS.flatMap(({ kind, wait }, row) => {
      const y = top + CELL.height * row + 13;
      const label = `<text class="note" x="${GRID_FROM - 8}" y="${y}" text-anchor="end">wait ${wait ?? 'for ever'}</text>`;
      return wait === SPACE.wait[0] ? [`<text x="${MARGIN}" y="${y}">${kind}</text>`, label] : [label];
    }),
    ...cells.flatMap((cell) => square(cell, top)),
  ];
}

/** One label over each run of columns that have the same value on this axis. */
function heading(axis, y) {
  const [name, show] = HEADINGS[axis];
  const span = COLUMNS.findIndex((column) => column[axis] !== COLUMNS[0][axis]);
  const labels = COLUMNS.flatMap((column, index) => {
    const x = GRID_FROM + CELL.width * (index + span / 2);
    return index % span ? [] : [`<text x="${x}" y="${y}" text-anchor="middle">${show(column[axis])}</text>`];
  });
  return [`<text class="note" x="${GRID_FROM - 8}" y="${y}" text-anchor="end">${name}</text>`, ...labels];
}

function square(cell, top) {
  const isHere = (place) => Object.entries(place).every(([axis, value]) => cell[axis] === value);
  const x = GRID_FROM + CELL.width * COLUMNS.findIndex(isHere);
  const y = top + CELL.height * ROWS.findIndex(isHere);
  const grade = cell.ratio >= GOAL ? 'met' : cell.ratio >= GOAL / 2 ? 'near' : 'far';
  const text = cell.ratio >= 10 ? '10×' : Math.floor(100 * cell.ratio);
  return [
    `<rect class="${grade}" x="${x}" y="${y}" width="${CELL.width - 1}" height="${CELL.height - 1}"/>`,
    `<text class="cell" x="${x + CELL.width / 2}" y="${y + 13}" text-anchor="middle">${text}</text>`,
  ];
}
