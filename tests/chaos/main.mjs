import { randomInt } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { build, outputDirectory } from '../../scripts/build.mjs';
import { ensureTools } from '../../scripts/tools.mjs';
import { now } from './clock.mjs';
import { CLIENT_FAULTS, FLEET_FAULTS, SERVER_FAULTS } from './faults.mjs';
import { RATE } from './jobs.mjs';
import { drawTimeline } from './timeline.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');
const TOPOLOGIES = Object.keys(SERVER_FAULTS);
const faultsOn = (topology) => Object.keys({ ...CLIENT_FAULTS, ...FLEET_FAULTS, ...SERVER_FAULTS[topology] });

const USAGE = `Usage: npm run chaos -- [OPTIONS]

  --seed N         fixes the choice of jobs and faults, but not their timing (default: random)
  --duration D     how long the faults go on, such as 90s or 30m (default: 1m)
  --topology T     where the locks are: ${TOPOLOGIES.join(' or ')} (default: ${TOPOLOGIES[0]})
  --faults A,B     only these (default: all): ${[...new Set(TOPOLOGIES.flatMap(faultsOn))].join(', ')}
  --calm D         the mean time between two faults of one target (default: 10s)
  --svg FILE       where to draw 30 s of the run (default: target/chaos.svg)
  --svg-from D     when those 30 s start (default: 0s)
  --optimized      runs release builds, as users get them
  --no-build       uses what is built already

Exits with 1 after a violation, and with 2 if the run itself failed.`;

function readOptions() {
  const text = (value) => ({ type: 'string', default: value });
  const flag = { type: 'boolean' };
  const { values } = parseArgs({
    options: {
      seed: text(String(randomInt(2 ** 31))),
      duration: text('1m'),
      topology: text(TOPOLOGIES[0]),
      faults: { type: 'string' },
      calm: text('10s'),
      svg: text(resolve(TARGET, 'chaos.svg')),
      'svg-from': text('0s'),
      optimized: flag,
      'no-build': flag,
      help: flag,
    },
  });
  const milliseconds = (option) => {
    const [, number, unit] = /^(\d+(?:\.\d+)?)\s*(s|m|min|h|)$/.exec(values[option]) ?? [];
    if (!number) throw new Error(`--${option} takes a duration such as 90s or 30m, not ${values[option]}`);
    return Math.round(number * { '': 1, s: 1, m: 60, min: 60, h: 3600 }[unit] * 1000);
  };
  const { topology } = values;
  if (!TOPOLOGIES.includes(topology)) throw new Error(`There is no topology called ${topology}`);
  const faults = values.faults?.split(',').filter(Boolean) ?? faultsOn(topology);
  const unknown = faults.find((fault) => !faultsOn(topology).includes(fault));
  if (unknown) throw new Error(`There is no fault called ${unknown} for --topology ${topology}`);
  const [duration, calm, windowStart] = ['duration', 'calm', 'svg-from'].map(milliseconds);
  if (windowStart >= duration) throw new Error('--duration must be longer than --svg-from');
  const binaries = outputDirectory(values.optimized ? 'release' : 'debug');
  return { ...values, faults, duration, calm, windowStart, binaries };
}

const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);

function tally(counts) {
  const parts = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return `${sum(counts)}${parts.length > 0 ? ` (${parts.map((part) => part.join(' ')).join(', ')})` : ''}`;
}

function showProgress({ history: { totals, checker }, startedAt }) {
  const memory = Math.round(process.memoryUsage.rss() / 2 ** 20);
  console.log(
    `${Math.round((now() - startedAt) / 1000)} s: ${sum(totals.grants)} grants, ${sum(totals.faults)} faults, ` +
      `${sum(checker.counts)} violations, ${memory} MB`,
  );
}

function showSummary({
  history: { totals, checker, ledger, rate },
  startedAt,
  recoveredIn,
  hasPassedRate,
  shares,
}) {
  const seconds = (time) => ((time - startedAt) / 1000).toFixed(3);
  for (const { rule, message, holds } of checker.examples) {
    console.log(`VIOLATION of ${rule}: ${message}`);
    for (const { name, worker, token, from, to } of holds) {
      console.log(
        `  ${worker} held ${name} from ${seconds(from)} to ${seconds(to)} s, token ${token ?? 'unknown'}`,
      );
    }
  }
  console.log(`
Grants      ${tally(totals.grants)}
By runtime  ${tally(totals.runtimes)}
Calls       ${tally(totals.outcomes)}
Faults      ${tally(totals.faults)}
Checked     ${totals.updates} fenced updates, ${totals.successes} successes of once, ${totals.attempts} attempts at ticks
Runs        ${tally(totals.runs)} in the histories, and ${ledger.told.length} reports to onError
Rate        ${tally(totals.starts)} starts, at most ${rate?.weight ?? 0} of ${RATE.count + RATE.burst} in a span; ${hasPassedRate ? 'every worker got through afterwards' : 'recovery not shown'}
Partitions  ${tally(totals.terms)} bodies; ${shares ? `shared ${shares.join(', ')} afterwards` : 'recovery not shown'}
Recovery    ${recoveredIn ? `every worker had taken every lock after ${(recoveredIn / 1000).toFixed(1)} s` : 'not shown'}
Violations  ${tally(checker.counts)}`);
}

async function main(options) {
  await ensureTools();
  if (!options['no-build']) {
    await build({ debug: !options.optimized, wasm: true, crates: ['mongo-locked-workers'] });
  }
  const { Run } = await import('./run.mjs');
  const run = new Run(options);
  console.log(
    `Chaos for ${options.duration / 1000} s with --seed ${options.seed} --topology ${options.topology}`,
  );
  try {
    await run.start();
    setInterval(showProgress, Math.max(options.duration / 30, 15_000), run).unref();
    await run.play();
  } finally {
    if (run.history) showSummary(run);
    await run.stop();
  }
  const { window, checker } = run.history;
  const title = `Who held each lock, and what went wrong meanwhile (seed ${options.seed})`;
  const targets = ['servers', 'fleet', ...run.workers.map((worker) => worker.name)];
  mkdirSync(dirname(options.svg), { recursive: true });
  writeFileSync(options.svg, drawTimeline(window, { title, targets, origin: run.startedAt }));
  console.log(`Timeline    ${options.svg}`);
  return checker.examples.length > 0 ? 1 : 0;
}

let options;
try {
  options = readOptions();
  if (options.help) console.log(USAGE);
  process.exit(options.help ? 0 : await main(options));
} catch (error) {
  console.error(options ? error : `${error.message}\n\n${USAGE}`);
  process.exit(2);
}
