// What the workers are asked to do. A job is `{ kind, names, ttl, wait, hold }` with its kind's options,
// all in milliseconds. `hold` is how long the body lasts, whether or not it keeps its lease.
//
// `send` detaches its lease and reports the `handle`, and the run then has workers race to `resume` that. `elect` stands
// for `wait`. `closing` holds in a client of its own, and closes that with a timeout halfway through.
//
// `schedule` lasts as long as its process. A body that `heeds` its signal stops early, by `returning` or by `throwing`.
// One that is `flaky` fails two attempts in three.
//
// `throttle` and `paced` report their `start`, and `paced` is a lock with a rate. `spread` lasts as long as its process, and
// each of its bodies does one fenced round of `hold` after another until it is signalled.

export const DATABASE = 'chaos';
export const TTL = 3000;
export const LEADERS = ['leader-1', 'leader-2'];
/** The name on which `once` is called with `cron`. */
export const DIGEST = 'digest';
const ORDERS = ['order-1', 'order-2'];
const ACCOUNTS = ['account-1', 'account-2', 'account-3'];
const BACKUPS = ['backup-1', 'backup-2', 'backup-3'];
export const NAMES = [
  ...ORDERS,
  ...ACCOUNTS,
  'catalog',
  'archive',
  'pool',
  'quota',
  'parcel',
  'report',
  DIGEST,
  'fixed',
  ...LEADERS,
  ...BACKUPS,
];

export function job(kind, names, hold, options) {
  return { kind, names, hold, ttl: TTL, wait: 2000, ...options };
}

const schedule = (name, period, hold, options) =>
  job('schedule', [name], hold, { period, cron: `@every ${period}ms`, retryDelay: 200, wait: 0, ...options });

/** Every worker runs all of these. Rolling deploys follow the first. */
export const SCHEDULES = [
  schedule('export', 5000, 1500, { attempts: 2, heeds: 'returning' }),
  schedule('payout', 3000, 600, { attempts: 1, heeds: 'throwing' }),
  schedule('sync', 4000, 300, { attempts: 2, flaky: true }),
];

/** Every Node and Rust worker runs this. Its partitions do not divide evenly among them. */
export const SPREAD = job('spread', ['outbox'], 500, { partitions: 7, fenced: true });
export const PARTITIONS = Array.from({ length: SPREAD.partitions }, (_, i) => `${SPREAD.names[0]}/${i}`);

export const RATE = { count: 10, period: 2000, burst: 2 };

export function throttled(kind, hold, options, { count, period, burst } = RATE) {
  return job(kind, ['geocoder'], hold, { rate: `${count}/${period}ms`, burst, ...options });
}

const brief = (random) => random.between(0, 12);

/** Each lane of a worker does one job or burst after another, from one of these lists. */
const QUICK = [
  (random) => job('mutex', [random.pick(ORDERS)], brief(random)),
  (random) => job('mutex', [random.pick(ORDERS)], brief(random), { fenced: true }),
  (random) => job('mutex', [random.pick([...ACCOUNTS, 'catalog'])], brief(random), { wait: 0 }),
  (random) => job('mutex', ['catalog'], brief(random)),
  (random) => job('shared', ['catalog'], 2 * brief(random)),
  (random) => job('shared', ['catalog'], 2 * brief(random)),
  (random) => job('semaphore', ['pool'], 4 * brief(random), { limit: 2 }),
  (random) => job('semaphore', ['pool'], 4 * brief(random), { limit: random.pick([2, 3]) }),
  (random) =>
    job('weighted', ['quota'], 4 * brief(random), { limit: 4, weight: random.pick([1, 1, 2, 3, 4]) }),
  (random) => job('send', ['parcel'], brief(random), { wait: 300 }),
  (random) => job('several', [random.pick(ACCOUNTS), random.pick(ACCOUNTS)], brief(random)),
  (random) => job('once', ['report'], brief(random), { remember: 300, wait: random.pick([0, 1500]) }),
  (random) =>
    job('tick', [DIGEST], brief(random), {
      cron: '@every 2s',
      attempts: 3,
      fails: random.pick([true, true, false]),
      wait: random.pick([0, 1500]),
    }),
  (random) => job('fixed', ['fixed'], 4 * brief(random), { wait: random.pick([0, 300]) }),
];

const LEADING = [
  (random) => job('mutex', [random.pick(LEADERS)], random.between(300, 4000), { fenced: true }),
  (random) => job('mutex', [random.pick(LEADERS)], random.between(TTL * 1.5, TTL * 2.5), { wait: TTL * 3 }),
  (random) => job('capped', [random.pick(LEADERS)], random.between(300, 1200), { maxHold: 700 }),
  (random) => job('elect', [random.pick(LEADERS)], random.between(300, 2000)),
  (random) => job('closing', [random.pick(LEADERS)], random.between(300, 1200)),
  (random) => job('watch', [random.pick(LEADERS)], random.between(300, 2000)),
];

const LASTING = [
  // Long enough to outlive an election, in which an unreplicated grant would be rolled back.
  (random) => job('mutex', [random.pick(BACKUPS)], random.between(300, 2500), { ttl: 9000, wait: 4000 }),
  (random) => job('mutex', [random.pick(BACKUPS)], random.between(300, 2500), { ttl: 9000, wait: 0 }),
  (random) => job('fixed', ['fixed'], random.between(TTL / 2, TTL * 1.5), { wait: 0 }),
];

/** A crowd of readers, whose joins and leaves share writes, or a writer who has to get past them. */
const CROWDED = [
  () => Array.from({ length: 24 }, () => job('shared', ['archive'], 20, { wait: 0 })),
  (random) => Array.from({ length: 16 }, () => job('shared', ['archive'], 4 * brief(random))),
  (random) => job('mutex', ['archive'], brief(random)),
];

/** Together the workers ask for more than the rate gives. */
const THROTTLED = [
  (random) => throttled('throttle', 0, { weight: 1, wait: random.pick([0, 1000, 5000]) }),
  (random) => [1, random.pick([1, 2, 3])].map((weight) => throttled('throttle', 0, { weight, wait: 5000 })),
  (random) => throttled('paced', brief(random), { limit: 3, wait: 5000 }),
];

const TICKETS = 20_000;
const BURST = 24;
let bursts = 0;

/**
 * Names that are mostly new, taken together, which brings out the batched writes and the plain insert. Each
 * burst shares a name with the next, and a long run comes round to names that have been cleaned up.
 */
function burst(random) {
  const first = bursts++ * (BURST - 1);
  const hold = random.pick([0, 10, 20, TTL / 2]);
  return Array.from({ length: BURST }, (_, i) => job('burst', [`ticket-${(first + i) % TICKETS}`], hold));
}

/** The lanes of a Node or Rust worker. `rest` is the longest pause between two jobs. */
export const LIBRARY_LANES = [
  { menu: CROWDED, rest: 500 },
  { menu: [burst], rest: 4000 },
  { menu: QUICK, rest: 30 },
  { menu: QUICK, rest: 30 },
  { menu: LEADING, rest: 300 },
  { menu: LASTING, rest: 1500 },
  { menu: THROTTLED, rest: 300 },
];

export const COMMAND_LANES = [
  { menu: QUICK, rest: 1500 },
  { menu: LEADING, rest: 1500 },
];
