// Draws a window of a history as SVG: a row for each lock, and below them a row of faults for each target.

import { NAMES, PARTITIONS, SCHEDULES } from './jobs.mjs';

const LOCKS = [...NAMES, ...SCHEDULES.map(({ names }) => names[0]), ...PARTITIONS];
const [WIDTH, LEFT, RIGHT, TOP, ROW] = [1200, 84, 20, 62, 22];
const COLORS = {
  Node: '#009e73',
  Client: '#56b4e9',
  Wasm: '#cc79a7',
  Rust: '#e69f00',
  CLI: '#0072b2',
};
const [INK, GRID, FAULT] = ['#24292f', '#e1e4e8', '#c2352b'];

export function drawTimeline({ from, to, holds, faults }, { title, targets, origin }) {
  const x = (time) =>
    LEFT + ((Math.min(Math.max(time, from), to) - from) / (to - from)) * (WIDTH - LEFT - RIGHT);
  const bar = (span, y, height, style) =>
    `<rect x="${round(x(span.from))}" y="${round(y)}" width="${round(Math.max(x(span.to) - x(span.from), 0.8))}" height="${round(height)}" ${style}/>`;
  const faultsTop = TOP + LOCKS.length * ROW + 14;
  const bottom = faultsTop + targets.length * ROW;

  const seconds = [];
  for (let time = from; time <= to + 1; time += 5000) {
    seconds.push(
      `<path d="M${round(x(time))} ${TOP}V${bottom}" stroke="${GRID}"/>`,
      text(x(time), bottom + 16, `${Math.round((time - origin) / 1000)} s`, 'text-anchor="middle"'),
    );
  }
  const outages = faults
    .filter(({ target }) => target === 'servers')
    .map((fault) => bar(fault, TOP, bottom - TOP, `fill="${FAULT}" opacity=".07"`));

  const lockRows = LOCKS.flatMap((name, row) => {
    const y = TOP + row * ROW;
    const { placed, depth } = stack(holds.filter((hold) => hold.name === name));
    const marks = placed.flatMap(({ hold, level }) => {
      const height = (ROW - 6) / (hold.limit === 1 ? 1 : depth);
      const fell = ['LOST', 'KILLED'].includes(hold.outcome) && hold.to < to;
      return [
        bar(hold, y + 3 + level * height, height, `fill="${COLORS[hold.runtime]}"`),
        fell ? text(x(hold.to) + 1, y + 15, '×', 'font-weight="bold"') : '',
      ];
    });
    return [label(name, y), ...marks];
  });

  const faultRows = targets.flatMap((target, row) => {
    const y = faultsTop + row * ROW;
    const mark = (fault) => [
      bar(fault, y + 3, ROW - 6, `fill="${FAULT}" fill-opacity=".2" stroke="${FAULT}" stroke-width=".6"`),
      text(Math.min(x(fault.from) + 4, WIDTH - 6 * fault.kind.length), y + 15, fault.kind, 'font-size="11"'),
    ];
    return [label(target, y), ...faults.filter((fault) => fault.target === target).flatMap(mark)];
  });

  const legend = Object.entries({ ...COLORS, fault: FAULT }).flatMap(([name, color], index) => [
    `<rect x="${LEFT + index * 80}" y="36" width="12" height="12" fill="${color}"/>`,
    text(LEFT + index * 80 + 17, 46, name),
  ]);
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 28}" font-family="sans-serif" font-size="12" fill="${INK}">`,
    `<title>${title}</title>`,
    `<rect width="${WIDTH}" height="${bottom + 28}" fill="#fff"/>`,
    text(LEFT, 22, title, 'font-size="15" font-weight="bold"'),
    ...legend,
    text(LEFT + (Object.keys(COLORS).length + 1) * 80, 46, '× the lease was lost, or its holder killed'),
    ...[...seconds, ...outages, ...lockRows, ...faultRows].filter(Boolean),
    '</svg>\n',
  ].join('\n');
}

/** Puts holds that share a lock side by side. */
function stack(holds) {
  const ends = [];
  const place = (hold) => {
    const free = ends.findIndex((end) => end < hold.from);
    const level = free < 0 ? ends.length : free;
    ends[level] = hold.to;
    return { hold, level };
  };
  return { placed: holds.toSorted((a, b) => a.from - b.from).map(place), depth: ends.length };
}

function label(name, y) {
  return text(LEFT - 8, y + 15, name, 'text-anchor="end"');
}

function text(x, y, content, style = '') {
  return `<text x="${round(x)}" y="${y}" ${style}>${content}</text>`;
}

function round(number) {
  return Math.round(number * 10) / 10;
}
