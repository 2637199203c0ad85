import { contenders, ours } from './contenders.mjs';
import { topologies } from './deployments.mjs';
import { hardware, publish } from './publish.mjs';
import { figuresOf, scaleOf, targetsOf } from './report.mjs';
import { Stage } from './stage.mjs';

const FULL = { rounds: (rounds) => rounds, size: (size) => size };
const QUICK = { rounds: (rounds) => Math.ceil(rounds / 5), size: (size) => Math.ceil(size / 10) };

/** Measures and reports. Gives whether every workload ran to its end, which a missed target does. */
export async function run(workloads, options) {
  const outcomes = new Map();
  let mongodb;
  // One deployment at a time, so that an idle one takes nothing from the other.
  for (const [topology, deploy] of Object.entries(topologies)) {
    const due = workloads.filter((workload) => workload.topology === topology);
    if (due.length === 0) continue;
    const deployment = await deploy();
    try {
      mongodb = (await deployment.client.db().command({ buildInfo: 1 })).version;
      await requireDurability(deployment, due);
      for (const workload of due) outcomes.set(workload, await attempt(workload, deployment, options));
    } finally {
      await deployment.stop();
    }
  }

  const results = workloads.map((workload) => outcomes.get(workload)).filter(Boolean);
  if (results.some(({ scaled }) => scaled)) console.log(`## Ten times the size\n\n${scaleOf(results)}\n`);
  console.log(`## Targets\n\n${targetsOf(results)}\n\n${hardware(mongodb)}`);
  if (options.quick) console.log('A quick run is too short for its figures to mean much.');

  const isComplete = results.length === workloads.length;
  if (!isComplete) console.error('A workload failed; its error is above.');
  else if (options.write) await publish(results, mongodb);
  return isComplete && !results.some(({ scaled }) => scaled?.some(({ large }) => large.failed));
}

function requireDurability(deployment, workloads) {
  const measured = new Set(workloads.flatMap((workload) => workload.contenders ?? contenders));
  return Stage.use(deployment, async (stage) => {
    for (const contender of measured) await stage.requireDurability(contender);
  });
}

/** A failure does not cost the figures of the other workloads. */
async function attempt(workload, deployment, options) {
  const pace = options.quick ? QUICK : FULL;
  const { id, title } = workload;
  const start = performance.now();
  try {
    const result = { id, title, ...(await Stage.use(deployment, (stage) => workload.compare(stage, pace))) };
    console.log(`${figuresOf(result)}\n`);
    if (workload.scale && !options['no-scale']) result.scaled = await scale(workload.scale, deployment, pace);
    console.error(`${id} took ${Math.round((performance.now() - start) / 1000)} s\n`);
    return result;
  } catch (error) {
    console.error(`${id} failed:`, error);
  }
}

async function scale({ unit, run, contenders = ours }, deployment, pace) {
  const rows = [];
  for (const contender of contenders) {
    const times = (factor) => Stage.use(deployment, (stage) => run(stage, contender, factor, pace));
    const usual = await times(1);
    // Giving way at this size is a finding, so it goes in the table.
    const large = await times(10).catch((error) => {
      console.error(error);
      return { failed: true };
    });
    rows.push({ label: contender.label, unit, usual, large });
  }
  return rows;
}
