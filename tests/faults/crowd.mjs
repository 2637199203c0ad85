// Many calls at once.

export const namesOf = (count, prefix = 'x') => Array.from({ length: count }, (_, i) => `${prefix}${i}`);

/** A lease that is garbage-collected stops renewing. */
const kept = [];

export async function acquireAll(locks, names, ttl) {
  const leases = await Promise.all(names.map((name) => locks.acquire(name, { ttl })));
  kept.push(leases);
  return leases;
}

export const countLost = (leases) => leases.filter((lease) => !lease.isHeld).length;

/** Waits for `calls`, and counts how many gave each value or failed with each code. */
export async function tally(calls) {
  const counts = {};
  for (const { value, reason } of await Promise.allSettled(calls)) {
    const outcome = reason ? (reason.code ?? reason.name) : value;
    counts[outcome] = (counts[outcome] ?? 0) + 1;
  }
  return counts;
}
