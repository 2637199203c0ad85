// Follows who owns the partitions of the spread. A body works in rounds, and each round is a hold for the checker.

import { PARTITIONS } from './jobs.mjs';

/** A body that has not been heard of for this long no longer counts as an owner. */
const SILENCE = 1000;

export class Owners {
  /** Once this is set, nothing more is heard. */
  isClosed = false;
  /** By the name of a partition's lock, the hold that began last. */
  #latest = new Map();

  /**
   * Gives the function that hears what `worker` says of its bodies. That returns a hold when it begins, and keeps it up to
   * date from then on.
   */
  listener({ name: worker, runtime }, { names: [spread] }) {
    const own = new Map();
    return ({ partition, from, to, tokens: [token], wrote }) => {
      if (this.isClosed) return;
      const name = `${spread}/${partition}`;
      const last = own.get(name);
      if (wrote !== undefined) {
        // A round that lost its lease before its first look has no hold for its update.
        if (last?.token === token) last.wrote ??= wrote;
      } else if (last?.from === from) {
        last.to = to;
      } else {
        const resumed = last?.token === token;
        const hold = { name, worker, runtime, limit: 1, asked: from, from, to, token, resumed };
        own.set(name, hold);
        if (!(this.#latest.get(name)?.from > from)) this.#latest.set(name, hold);
        return hold;
      }
    };
  }

  /** What is wrong at `time` with how the partitions are shared among the workers of these names, if anything. */
  flaw(workers, time) {
    const orphan = PARTITIONS.find((name) => !(this.#latest.get(name)?.to > time - SILENCE));
    if (orphan) return `${orphan} has no owner`;
    const shares = this.shares(workers);
    if (Math.max(...shares) - Math.min(...shares) > 1) return `the shares are ${shares.join(', ')}`;
  }

  shares(workers) {
    return workers.map((name) => [...this.#latest.values()].filter(({ worker }) => worker === name).length);
  }
}
