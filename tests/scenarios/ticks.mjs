import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Has `pods` fire a 10 ms job on every tick, over `spread` ms and in a rotating order. Yields how many ran it,
 * and whether the machine got them all through before the next tick opened. The test's own clock is the server's.
 */
export async function* ticks(pods, { every, spread }) {
  // A call belongs to a tick from a tenth of the period before it.
  const currentTick = () => Math.floor(Date.now() / every + 0.1);
  for (;;) {
    const tick = currentTick() + 1;
    const fire = async (pod, index) => {
      await sleep(tick * every + (((index + tick) % pods.length) * spread) / (pods.length - 1) - Date.now());
      return pod.call('once', { name: 'job', every, callers: 1, work: 10 });
    };
    const outcomes = (await Promise.all(pods.map(fire))).flat();
    yield { runs: outcomes.filter((outcome) => outcome === 'ran').length, punctual: currentTick() === tick };
  }
}
