import { ours, oursInNode } from '../contenders.mjs';
import { freshName } from '../stage.mjs';
import { judge } from '../statistics.mjs';

const LEASES = 10_000;
const callers = 256;

/** A fifth of the default, which shortens the run and makes five times the renewals a second. */
const TTL = 6000;
const DEFAULT_TTL = 30_000;

async function hold(stage, contender, { count, ttl, ms }) {
  const [remote] = await stage.start(contender);
  // Connections and buffers are a cost of the client, and not of each lease.
  await remote.call('cycles', { name: freshName(), extent: { callers, count: 8 * callers } });
  const before = await remote.memory();
  const gathered = await remote.call('gather', { name: freshName(), extent: { callers, count }, ttl });
  const commands = await stage.commandsWithin(ms);
  const { held } = await remote.call('census');
  const after = await remote.memory();
  await remote.stop();
  const bytes = after.resident - before.resident;
  return { units: count, ms: gathered.ms, bytes, lost: count - held, commands: (1000 * commands) / ms };
}

export const held = ({ id, group, topology, mostCommands, scales = false }) => ({
  id,
  group,
  topology,
  title: `${LEASES.toLocaleString('en')} leases held for three TTLs, ${topology}`,

  async compare(stage, pace) {
    const ttl = Math.max(1000, pace.size(TTL));
    const rows = [];
    for (const contender of ours) {
      const run = await hold(stage, contender, { count: pace.size(LEASES), ttl, ms: 3 * ttl });
      const { label, kind } = contender;
      rows.push({ label, kind, value: run.commands, lost: run.lost, each: run.bytes / run.units });
    }
    return {
      unit: 'commands/s',
      columns: { lost: 'Lost', each: 'Bytes a lease' },
      rows,
      targets: [
        judge(rows, 'leases lost', ({ lost }) => lost, ['at most', 0]),
        judge(rows, 'commands a second', ({ value }) => value, ['under', mostCommands]),
        judge(rows, 'memory a lease', ({ each }) => each / 1024, ['under', 2, ' KB']),
      ],
    };
  },

  scale: scales && {
    unit: 'lease',
    // A run takes a minute, and the addon's includes the Rust core.
    contenders: [oursInNode],
    run(stage, contender, factor, pace) {
      const ttl = pace.size(DEFAULT_TTL);
      // Long enough that a lease which is not renewed is lost. The usual size has shown that in `compare`.
      return hold(stage, contender, { count: pace.size(LEASES) * factor, ttl, ms: factor > 1 ? ttl : 0 });
    },
  },
});
