// A change stream over Node's driver. It is read by hand, since the driver's own does not say when it is open, and
// resumes by itself.

import { GRACE_MS, sleep } from './sockets.js';
import type { Document, MongoClient } from './types.js';

/** A stream keeps a connection to itself. Those of all our clients may have this much of a pool, and the rest poll. */
const SHARE_OF_POOL = 1 / 5;

const streamsOn = new WeakMap<MongoClient, { count: number }>();

interface ChangeStream {
  client: MongoClient;
  collection: string;
  pipeline: Document[];
  heartbeat: number;
  run(command: Document, options: object): Promise<Document>;
}

/** Tells `null` once it is open, and then after each heartbeat without an event. It ends only by throwing. */
export async function followChanges(
  { client, collection, pipeline, heartbeat, run }: ChangeStream,
  stop: AbortSignal,
  tell: (event: Document | null) => void,
): Promise<never> {
  const streams = streamsOn.get(client) ?? { count: 0 };
  streamsOn.set(client, streams);
  const poolSize = client.options.maxPoolSize || Infinity;
  if (streams.count + 1 > poolSize * SHARE_OF_POOL) throw new Error('the pool has no connection to spare');

  // A live socket answers within a heartbeat, and can then go back to the application's pool.
  const abandon = new AbortController();
  stop.addEventListener('abort', () => void sleep(heartbeat + GRACE_MS).then(() => abandon.abort()));
  const options = { session: client.startSession({ causalConsistency: false }), signal: abandon.signal };
  streams.count++;
  try {
    const open = { aggregate: collection, pipeline: [{ $changeStream: {} }, ...pipeline], cursor: {} };
    let cursor = Object((await run(open, options)).cursor);
    tell(null);
    while (!stop.aborted) {
      const events: Document[] = cursor.firstBatch ?? cursor.nextBatch;
      for (const event of events.length > 0 ? events : [null]) tell(event);
      cursor = (await run({ getMore: cursor.id, collection, maxTimeMS: heartbeat }, options)).cursor;
    }
    await run({ killCursors: collection, cursors: [cursor.id] }, options);
    throw stop.reason;
  } finally {
    streams.count--;
    await options.session.endSession();
  }
}
