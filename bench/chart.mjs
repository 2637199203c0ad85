import { figure } from './report.mjs';
import { sum } from './statistics.mjs';

export const WIDTH = 780;
export const MARGIN = 20;
const BARS_FROM = 230;
const LONGEST_BAR = 480;
const ROW = 20;
const HEADING = 44;

// An image cannot see the theme of the page that shows it, so this one brings its own background.
const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .title { font-weight: 600; font-size: 14px }
  .note { fill: #59636e }
  .card { fill: #ffffff; stroke: #d1d9e0 }
  .ours { fill: #1a7f37 } .peer { fill: #6e7781 } .etcd { fill: #0969da } .floor { fill: #c8d1da }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .note { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d }
    .ours { fill: #3fb950 } .peer { fill: #9198a1 } .etcd { fill: #4493f8 } .floor { fill: #3d444d }
  }`;

export const escaped = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

/** A bar chart of the results that have peers: a panel each, on a scale of its own that starts at zero. */
export function chartOf(results) {
  const compared = results.filter(({ rows }) => rows.some(({ kind }) => kind === 'peer'));
  const heights = compared.map(({ rows }) => HEADING + ROW * rows.length);
  const panels = compared.flatMap((result, index) => panel(result, sum(heights.slice(0, index)) + HEADING));
  return card(
    'mongo-locked beside other MongoDB locks, etcd and the bare driver',
    sum(heights) + MARGIN,
    panels,
  );
}

/** A whole image with these elements. */
export function card(title, height, elements, style = '') {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${title}</title>`,
    `<style>${STYLE}${style}\n</style>`,
    `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="6"/>`,
    ...elements,
    '</svg>\n',
  ].join('\n');
}

function panel({ title, unit, lowest, rows }, top) {
  const most = Math.max(...rows.map(({ value }) => value));
  const note = `${unit}, ${lowest ? 'less' : 'more'} is better`;
  return [
    `<text class="title" x="${MARGIN}" y="${top - 10}">${escaped(title)}</text>`,
    `<text class="note" x="${WIDTH - MARGIN}" y="${top - 10}" text-anchor="end">${escaped(note)}</text>`,
    ...rows.flatMap(({ label, kind, value }, index) => {
      const y = top + ROW * index;
      const length = Math.round((LONGEST_BAR * value) / most);
      return [
        `<text x="${BARS_FROM - 8}" y="${y + 12}" text-anchor="end">${escaped(label)}</text>`,
        `<rect class="${kind}" x="${BARS_FROM}" y="${y}" width="${length}" height="15" rx="2"/>`,
        `<text x="${BARS_FROM + length + 6}" y="${y + 12}">${figure(value)}</text>`,
      ];
    }),
  ];
}
