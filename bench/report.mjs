// Results as Markdown. A result is what a workload's `compare` gave, with its `id`, `title` and `scaled`.

import { best, isLinear } from './statistics.mjs';

const LANGUAGES = ['Node', 'Rust', 'Shell'];

/** Three significant digits, which is more than any of these figures can claim. */
export function figure(value) {
  return Number.isFinite(value) ? value.toLocaleString('en', { maximumSignificantDigits: 3 }) : '–';
}

/** Aligned, so that it reads in a terminal too. */
function table(headings, rows) {
  const widths = headings.map((_, column) =>
    Math.max(3, ...[headings, ...rows].map((row) => row[column].length)),
  );
  const line = (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`;
  return [headings, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

export function figuresOf({ title, unit, lowest, columns = {}, rows }) {
  const peer = best(rows, 'peer', { lowest });
  const cells = [
    [unit, ({ value }) => figure(value)],
    rows.some(({ range }) => range && range[0] < range[1]) && [
      'Range',
      ({ range }) => range.map(figure).join(' to '),
    ],
    peer && ['Against the best peer', ({ value }) => `${figure(value / peer.value)}×`],
    ...Object.entries(columns).map(([key, heading]) => [heading, (row) => figure(row[key])]),
  ].filter(Boolean);
  const body = rows.map((row) => [row.label, ...cells.map(([, cell]) => cell(row))]);
  return `### ${title}\n\n${table(['', ...cells.map(([heading]) => heading)], body)}`;
}

export function targetsOf(results) {
  const rows = results.flatMap(({ title, targets }) =>
    targets.map(({ what, relation, bound, unit, verdicts }, index) => {
      const cell = (language) => {
        const verdict = verdicts.find(({ label }) => label.endsWith(`(${language})`));
        return verdict ? `${figure(verdict.value)}${unit}, ${verdict.met ? 'met' : '**missed**'}` : '';
      };
      return [index === 0 ? title : '', `${what}: ${relation} ${bound}${unit}`, ...LANGUAGES.map(cell)];
    }),
  );
  return table(['Workload', 'Target', ...LANGUAGES], rows);
}

export function scaleOf(results) {
  const rows = results.flatMap(({ title, scaled = [] }) =>
    scaled.map(({ label, unit, usual, large }, index) => {
      const both = (measure) => `${figure(measure(usual))} → ${figure(measure(large))}`;
      return [
        index === 0 ? title : '',
        label,
        `${both(({ units }) => units)} ${unit}s${large.lost ? `, ${large.lost} lost` : ''}`,
        both(({ ms, units }) => ms / units),
        both(({ bytes, units }) => bytes / units),
        isLinear(usual, large) ? 'yes' : `**${large.failed ? 'failed' : 'no'}**`,
      ];
    }),
  );
  return table(['Workload', 'Through', 'Work', 'ms each', 'Bytes each', 'Linear'], rows);
}

/** Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`, for each named section. */
export function fillIn(page, sections) {
  return Object.entries(sections).reduce((text, [name, content]) => {
    const opening = `<!-- ${name} -->`;
    const start = text.indexOf(opening);
    const end = text.indexOf(`<!-- /${name} -->`, start);
    if (start < 0 || end < 0) throw new Error(`The page has no markers for "${name}"`);
    return `${text.slice(0, start)}${opening}\n\n${content}\n\n${text.slice(end)}`;
  }, page);
}
