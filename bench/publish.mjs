import { execFileSync } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, machine, totalmem, type } from 'node:os';
import { join } from 'node:path';
import { chartOf } from './chart.mjs';
import { root } from './checkout.mjs';
import { contentionChartOf } from './contention-chart.mjs';
import { ETCD_VERSION } from './etcd-cluster.mjs';
import { nodePeers } from './prepare.mjs';
import { figuresOf, fillIn, scaleOf, targetsOf } from './report.mjs';

export function hardware(mongodb) {
  const rust = execFileSync('rustc', ['--version'], { encoding: 'utf8' }).split(' ')[1];
  const peers = nodePeers.map((peer) => peer.join(' ')).join(', ');
  return [
    `${availableParallelism()} cores of ${cpus()[0]?.model.trim()}, ${Math.round(totalmem() / 2 ** 30)} GB of memory,`,
    `${type()} on ${machine()}. MongoDB ${mongodb}, Node ${process.versions.node}, Rust ${rust}, etcd ${ETCD_VERSION}, ${peers}.`,
  ].join(' ');
}

/** Which generated sections each page of the docs has. */
export const PAGES = {
  'benchmarks.md': ['hardware'],
  'benchmarks/targets.md': ['targets'],
  'benchmarks/figures.md': ['figures', 'scale'],
};

/** Rewrites the figures in the docs. */
export async function publish(results, mongodb) {
  const sections = {
    hardware: hardware(mongodb),
    targets: targetsOf(results),
    figures: results.map(figuresOf).join('\n\n'),
    scale: scaleOf(results),
  };
  for (const [path, names] of Object.entries(PAGES)) {
    const page = join(root, 'docs', path);
    const own = Object.fromEntries(names.map((name) => [name, sections[name]]));
    await writeFile(page, fillIn(await readFile(page, 'utf8'), own));
  }
  await writeFile(join(root, 'docs/benchmarks.svg'), chartOf(results));
  await writeFile(join(root, 'docs/contention.svg'), contentionChartOf(results));
}
