// What the WebAssembly module imports: a clock, and turns on the event loop.

import * as os from 'node:os';
import * as timers from 'node:timers';

// Taken now, so that fake timers which a test installs later do not stop the renewals.
const { setTimeout, clearTimeout } = timers;

/** The machine's timers stand still during suspend, and take no more than 2³¹ ms. */
const LONGEST_TIMER_MS = 60_000;
/** More than the wall clock's rounding, and far less than any suspend. */
const NOTABLE_DRIFT = 0.01;

export const hooks = {
  runReadyTasks: (): number | undefined => undefined,
  wake: (): void => {},
};

let isRunDue = false;
let timer: { handle: NodeJS.Timeout; at: number } | undefined;

/** The tasks run once the present JavaScript has ended, and never inside a call to the module. */
export function runSoon(): void {
  if (isRunDue) return;
  isRunDue = true;
  void Promise.resolve().then(run);
}

function run(): void {
  isRunDue = false;
  const delay = hooks.runReadyTasks();
  const wait = Math.min(Math.ceil(delay ?? Infinity), LONGEST_TIMER_MS);
  const at = process.uptime() * 1000 + wait;
  // A timer that is too early only costs a turn, and most turns would otherwise set a new one.
  if (delay === undefined || (timer && timer.at <= at)) return;
  clearTimeout(timer?.handle);
  timer = { at, handle: setTimeout(ring, wait).unref() };
}

function ring(): void {
  timer = undefined;
  run();
}

export function wake(): void {
  hooks.wake();
}

let lastDrift = -Infinity;
let lead = 0;

/**
 * Seconds on a monotonic clock that counts suspend. Node's own does that everywhere but on Linux, where the machine's
 * uptime does. That one is coarse and slow to read, so it only corrects Node's, whenever the wall clock suggests a suspend.
 */
export function uptime(): number {
  // Fake timers replace `hrtime` and `performance.now`, but not this.
  const running = process.uptime();
  const drift = wallClock() - running;
  if (process.platform === 'linux' && !(Math.abs(drift - lastDrift) < NOTABLE_DRIFT)) {
    lastDrift = drift;
    lead = Math.max(lead, os.uptime() - process.uptime());
  }
  return running + lead;
}

export function wallClock(): number {
  return Date.now() / 1000;
}

export function hostName(): string {
  return os.hostname();
}

export function pid(): number {
  return process.pid;
}
