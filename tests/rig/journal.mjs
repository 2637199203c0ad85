import { once } from 'node:events';
import { spawnWatched } from './cleanup.mjs';
import { until } from './until.mjs';

const FAILPOINT = 'pauseJournalFlusherBeforeFlush';

/**
 * Stops a mongod from flushing its journal, as a stalled disk would, and gives the function that lets it go on.
 * A restart ends the stall too. `client` must talk to that server alone, which needs `testCommands`.
 */
export async function stallJournal(server, client) {
  const admin = client.db('admin');
  const { versionArray } = await admin.command({ buildInfo: 1 });
  return versionArray[0] < 7 ? holdSyncCalls(server) : pauseFlusher(admin);
}

async function pauseFlusher(admin) {
  const { count } = await admin.command({ configureFailPoint: FAILPOINT, mode: 'alwaysOn' });
  // A flush that is under way still finishes, so wait until the flusher has come round to the failpoint.
  await admin.command({ waitForFailPoint: FAILPOINT, timesEntered: count + 1, maxTimeMS: 30_000 });
  return () => admin.command({ configureFailPoint: FAILPOINT, mode: 'off' });
}

/** MongoDB 5.0 lacks the failpoint, so strace holds its calls to `fdatasync` until strace is ended. */
async function holdSyncCalls(server) {
  const hold = ['--trace=fdatasync', '--inject=fdatasync:delay_enter=600s'];
  const strace = spawnWatched('strace', ['--follow-forks', `--attach=${server.pid}`, ...hold]);
  let log = '';
  strace.stderr.on('data', (text) => {
    log += text;
  });
  await once(strace, 'spawn');
  const closed = once(strace, 'close');
  await until(() => log.includes('attached') || strace.exitCode !== null, { what: 'strace to attach' });
  if (strace.exitCode !== null) throw new Error(`Could not stall the journal. ${log}`);
  return () => {
    strace.kill();
    return closed;
  };
}
