const FAILPOINT = 'pauseJournalFlusherBeforeFlush';

/**
 * Stops a mongod from flushing its journal, as a stalled disk would, and gives the function that lets it go on.
 * A restart ends the stall too. `client` must talk to that server alone, which needs `testCommands`.
 */
export async function stallJournal(client) {
  const admin = client.db('admin');
  const { count } = await admin.command({ configureFailPoint: FAILPOINT, mode: 'alwaysOn' });
  // A flush that is under way still finishes, so wait until the flusher has come round to the failpoint.
  await admin.command({ waitForFailPoint: FAILPOINT, timesEntered: count + 1, maxTimeMS: 30_000 });
  return () => admin.command({ configureFailPoint: FAILPOINT, mode: 'off' });
}
