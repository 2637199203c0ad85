// Judges a history of holds. Times are milliseconds on the machine's monotonic clock.
//
// A hold is `{ name, worker, limit, asked, from, to }`, and may have:
// - `token`, unless it is a fixed lease
// - `weight`: how much of its limit it takes, if that is not 1
// - `resumed`: its lease has travelled, so an earlier hold may have had its token
// - `wrote`: the value to which its fenced update raised the lock's counter
// - `once`: it ran the job of `once`; with `rememberedUntil` if its success is known to have been marked
// - `tick`: it was the `attempt` at that tick, of at most `attempts`; with `isMarked` if its success is known to stand,
//   and `mayBeInterrupted` if its process was asked to end
//
// `from` and `to` lie inside the time for which `isHeld` was true, so load can shrink a hold but never
// stretch it. Every rule compares two facts, and none concludes anything from a hold that is missing.

/** The limit of a shared hold. */
export const SHARED = 256;

const EXAMPLES_KEPT = 20;

export class Checker {
  /** How many violations there were, by rule. */
  counts = {};
  /** The first violations, as `{ rule, message, holds }`. */
  examples = [];
  #pending = [];
  #locks = new Map();

  add(hold) {
    this.#pending.push(hold);
  }

  /** Checks the holds that began before `horizon` and lets go of them, which keeps memory flat. */
  settle(horizon = Number.POSITIVE_INFINITY) {
    const due = this.#pending.filter((hold) => hold.from < horizon).sort((a, b) => a.from - b.from);
    this.#pending = this.#pending.filter((hold) => hold.from >= horizon);
    for (const hold of due) {
      const lock = this.#lock(hold.name);
      this.#checkOverlap(lock, hold);
      if (hold.token !== undefined) this.#checkToken(lock, hold);
      if (hold.wrote !== undefined) this.#checkUpdate(lock, hold);
      if (hold.tick !== undefined) this.#checkTick(lock, hold);
      if (hold.once) this.#checkOnce(lock, hold);
    }
  }

  /** Settles the rest, and compares the counters, by lock name, with the updates that were acknowledged. */
  finish(counters = {}) {
    this.settle();
    for (const [name, { writer }] of this.#locks) {
      const value = counters[name] ?? 0;
      if (writer && value < writer.wrote) this.report('fencing', `the counter ended at ${value}`, writer);
    }
  }

  report(rule, message, ...holds) {
    this.counts[rule] = (this.counts[rule] ?? 0) + 1;
    if (this.examples.length < EXAMPLES_KEPT) this.examples.push({ rule, message, holds });
  }

  #lock(name) {
    if (!this.#locks.has(name)) this.#locks.set(name, { open: [], highest: new Map() });
    return this.#locks.get(name);
  }

  #checkOverlap(lock, hold) {
    lock.open = lock.open.filter((other) => other.to >= hold.from);
    const present = lock.open.filter((other) => other.from <= hold.from);
    const rival = lock.open.find((other) => other.from <= hold.to && conflict(other, hold));
    if (rival) this.report('exclusion', 'conflicting leases were held at once', rival, hold);
    else if (isOverfull([...present, hold])) this.report('limit', 'too many holders', ...present, hold);
    lock.open.push(hold);
  }

  /** Leases that share a lock may start in any order, unless one was asked for after the other began. */
  #checkToken({ highest }, hold) {
    const misplaced = (other) =>
      (other.token === hold.token && !hold.resumed) ||
      (other.token > hold.token && other.from < (conflict(other, hold) ? hold.from : hold.asked));
    const earlier = [...highest.values()].find(misplaced);
    if (earlier) this.report('tokens', 'a token did not rise', earlier, hold);
    if (hold.token > (highest.get(hold.limit)?.token ?? 0)) highest.set(hold.limit, hold);
  }

  #checkUpdate(lock, hold) {
    const { writer } = lock;
    if (writer && writer.from > hold.from) return;
    if (writer && hold.wrote <= writer.wrote) this.report('fencing', 'an update was lost', writer, hold);
    lock.writer = hold;
  }

  #checkTick(lock, hold) {
    const { attempt: last } = lock;
    if (hold.attempt > hold.attempts) this.report('ticks', 'a tick had too many attempts', hold);
    if (last && last.from > hold.from) return;
    lock.attempt = hold;
    if (!last || last.tick < hold.tick) return;
    if (last.tick > hold.tick) this.report('ticks', 'a tick ran after a later one', last, hold);
    else if (last.isMarked) this.report('ticks', 'a tick ran again after its success', last, hold);
    else if (hold.attempt < nextAttemptAfter(last))
      this.report('ticks', 'an attempt was not counted', last, hold);
  }

  #checkOnce(lock, hold) {
    const { success } = lock;
    if (success && success.from < hold.from && hold.from < success.rememberedUntil) {
      this.report('once', 'a job ran again while its success was remembered', success, hold);
    }
    if (hold.rememberedUntil !== undefined) lock.success = hold;
  }
}

/** The lowest that it can be. An interrupted run gives its attempt back, unless that is the only one. */
function nextAttemptAfter({ attempt, attempts, mayBeInterrupted }) {
  return mayBeInterrupted && attempts > 1 ? attempt : attempt + 1;
}

function isOverfull(holds) {
  const total = holds.reduce((sum, { weight = 1 }) => sum + weight, 0);
  return holds.some(({ limit }) => total > limit);
}

function conflict(a, b) {
  return a.limit === 1 || b.limit === 1 || (a.limit === SHARED) !== (b.limit === SHARED);
}
