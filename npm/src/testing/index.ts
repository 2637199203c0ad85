// `mongo-locked/testing`: a store for unit tests, with a clock, outages and losses that the test controls.

import { MessageChannel } from 'node:worker_threads';
import type { Duration } from '../common/types.js';
import { callSync, read, receive } from '../core.js';

/** How a test store starts. */
export interface TestStoreOptions {
  /** What its clock shows at first, by default the present. */
  now?: Date | undefined;
}

/** A store in this process. Its clients run the real engine, and fake timers have no effect on them. */
export interface TestStore {
  /** Give this to `connect` or `createLocks`. Any number of clients can share it. */
  readonly uri: string;
  /**
   * Moves the store's clock, which otherwise stands still, and settles all that falls due on the way: expiry, `wait`,
   * `maxHold`, marks and ticks. Each body runs as far as it can at its own time. One that waits for a timer or for I/O
   * is not waited for, so time passes while it runs.
   */
  advance(duration: Duration): Promise<void>;
  /**
   * Starts or ends an outage. During one, new calls fail at once with `UNAVAILABLE`, waiters keep waiting, and holders
   * go unrenewed as the clock advances.
   */
  outage(on: boolean): void;
  /** Takes a lock from its holders, as `revoke` with `now` would, and tells them at once. Give the name without any `prefix`. */
  lose(name: string): void;
}

/** Makes a store of its own for one test. */
export function createTestStore(options?: TestStoreOptions): TestStore {
  const { now = Date.now() } = read.testStoreOptions(options, 'options');
  const store = callSync('createStore', now);
  return {
    uri: `memory://${store}`,
    async advance(duration) {
      const time = callSync('timeAfter', [store, read.duration(duration, 'duration')]);
      do {
        receive();
        await nextTurn();
      } while (!callSync('advanceTo', [store, time]));
    },
    outage(on) {
      callSync('outage', [store, read.flag(on, 'on')]);
    },
    lose(name) {
      callSync('lose', [store, read.text(name, 'name')]);
      receive();
    },
  };
}

/** Lets every promise that is ready run on. No fake timer replaces a message. */
function nextTurn(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  port2.close();
  return new Promise((resolve) => port1.on('message', () => {}).once('close', resolve));
}
