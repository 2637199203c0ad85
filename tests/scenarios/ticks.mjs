import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Has `pods` fire a 10 ms job on every tick, over `spread` ms and in a rotating order. Yields how many ran it,
 * and whether the machine got them all through within the half period that `every` allows.
 */
export async function* ticks(pods, { every, spread }) {
  for (let tick = 0; ; tick++) {
    const start = performance.now();
    const fire = async (pod, index) => {
      await sleep((((index + tick) % pods.length) * spread) / (pods.length - 1));
      return pod.call('once', { name: 'job', every, callers: 1, work: 10 });
    };
    const outcomes = (await Promise.all(pods.map(fire))).flat();
    const took = performance.now() - start;
    yield { runs: outcomes.filter((outcome) => outcome === 'ran').length, punctual: took < every / 2 };
    await sleep(Math.max(every - took, every / 2));
  }
}
