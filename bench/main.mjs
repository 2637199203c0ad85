import { parseArgs } from 'node:util';
import { ensureTools } from '../scripts/tools.mjs';
import { build, installPeers } from './prepare.mjs';

await ensureTools();
// These need the tools.
const { run } = await import('./run.mjs');
const { workloads } = await import('./workloads/index.mjs');

const USAGE = `Usage: npm run bench -- [OPTION]...

  --only WORKLOAD[,…]  measure only these; "cycles" stands for single to reuse-rs, "load" for stall to
                       pending, "contention" for use and use-rs, "fleet" for herd to mixes, "shards" for
                       crowd-shards to growth, "rates" for saturate to rate-waiters, and "partitions" for
                       rebalance and idle-partitions
  --quick              a tenth of the size and a fifth of the rounds
  --no-scale           leave out the runs at ten times the size
  --no-build           use the release builds as they are
  --write              put the figures of a full run in docs/

Workloads:
${workloads.map(({ id, title }) => `  ${id.padEnd(21)}${title}`).join('\n')}`;

const goesBy = ({ id, group }, name) => name === id || name === group;

function readOptions() {
  const flags = ['quick', 'no-scale', 'no-build', 'write', 'help'].map((name) => [name, { type: 'boolean' }]);
  try {
    const { values } = parseArgs({ options: { only: { type: 'string' }, ...Object.fromEntries(flags) } });
    const only = values.only?.split(',');
    const unknown = only?.find((name) => !workloads.some((workload) => goesBy(workload, name)));
    if (unknown !== undefined) throw new Error(`There is no workload "${unknown}"`);
    if (values.write && (only || values.quick || values['no-scale'] || values['no-build'])) {
      throw new Error('--write takes a full run of a fresh build, so it goes with no other option');
    }
    return { ...values, only };
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`);
    process.exit(64);
  }
}

const options = readOptions();
if (options.help) {
  console.log(USAGE);
} else {
  await installPeers();
  if (!options['no-build']) await build();
  const chosen = workloads.filter((workload) => options.only?.some((name) => goesBy(workload, name)) ?? true);
  process.exitCode = (await run(chosen, options)) ? 0 : 1;
}
