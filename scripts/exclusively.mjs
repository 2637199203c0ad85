import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';

/**
 * Runs `work` while no other caller on this machine works on `path`.
 *
 * Each caller posts a claim and then looks for rivals, so of two callers at least one sees the other. A
 * single lock file would not do: two callers can both find it stale, and one then deletes the other's.
 *
 * @template T
 * @param {string} path
 * @param {() => Promise<T>} work
 * @returns {Promise<T>}
 */
export async function exclusively(path, work) {
  const claims = join(
    tmpdir(),
    `mongo-locked-${createHash('sha256').update(path).digest('hex').slice(0, 16)}`,
  );
  const ours = `${process.pid}-${randomUUID()}`;
  mkdirSync(claims, { recursive: true });

  for (let attempt = 0; ; attempt++) {
    writeFileSync(join(claims, ours), '');
    try {
      if (!readdirSync(claims).some((claim) => claim !== ours && isLive(claim))) return await work();
    } finally {
      rmSync(join(claims, ours), { force: true });
    }
    if (attempt === 5) console.error(`Waiting for another process to finish with ${path}`);
    await pause(50 + Math.random() * 200);
  }
}

/** @param {string} claim */
function isLive(claim) {
  try {
    return process.kill(Number.parseInt(claim, 10), 0);
  } catch {
    return false;
  }
}
