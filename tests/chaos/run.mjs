// One chaos run: workers take locks on a replica set or a standalone server while faults strike them and it.

import { setTimeout as pause } from 'node:timers/promises';
import { connect } from 'mongo-locked';
import { proxy, replicaSet, skewedClock, standalone, until } from '../rig/index.mjs';
import { now } from './clock.mjs';
import { CLIENT_FAULTS, ELECTION_TIMEOUT, FLEET_FAULTS, SERVER_FAULTS } from './faults.mjs';
import { History } from './history.mjs';
import { DATABASE, DIGEST, job, NAMES, PARTITIONS, SCHEDULES, SPREAD, throttled } from './jobs.mjs';
import { Random } from './random.mjs';
import { judgeTicks } from './ticks.mjs';
import { CommandWorker, LibraryWorker } from './workers.mjs';

const RECOVERY_TIME = 90_000;
const SETTLING_TIME = 3000;
const READING_INTERVAL = 250;
/** How long the last reports and outcomes have to arrive, once the schedules work again. */
const STRAGGLING_TIME = 10_000;
const WINDOW = 30_000;

/** Servers log every connection and slow write, which over a long run would fill their RAM disk. */
const QUIET = ['--quiet', '--slowms=600000'];

const DEPLOYMENTS = {
  'replica-set': () =>
    replicaSet({ members: 3, electionTimeout: ELECTION_TIMEOUT, isolable: true, args: QUIET }),
  standalone: () => standalone({ testCommands: true, args: QUIET }),
};

export class Run {
  #options;
  #jobsMade = 0;
  #endsAt = 0;
  #hasStopped = false;

  /** Takes `{ seed, topology, duration, faults, calm, windowStart, binaries }`. */
  constructor(options) {
    this.#options = options;
  }

  async start() {
    const { binaries, faults, topology } = this.#options;
    [this.servers, this.application] = await Promise.all([
      DEPLOYMENTS[topology](),
      // Apart from the locks, so that a fenced update is never in doubt and a stale holder can reach it.
      standalone({ args: QUIET }),
    ]);
    this.counters = this.application.client.db(DATABASE).collection('counters');
    await this.counters.insertMany([...NAMES, ...PARTITIONS].map((_id) => ({ _id, value: 0 })));
    this.operator = await connect(this.servers.uri(DATABASE));
    this.clocks = faults.includes('skew') ? await Promise.all([600, -600].map(skewedClock)) : [];

    const place = { database: DATABASE, binaries, countersUri: this.application.uri(DATABASE) };
    const runtimes = {
      node: 'Node',
      client: 'Client',
      wasm: 'Wasm',
      'rust-1': 'Rust',
      'rust-2': 'Rust',
      cli: 'CLI',
    };
    this.workers = await Promise.all(
      Object.entries(runtimes).map(async ([name, runtime]) => {
        const Worker = runtime === 'CLI' ? CommandWorker : LibraryWorker;
        return new Worker({ ...place, name, runtime, link: await proxy(this.servers, { record: false }) });
      }),
    );
    this.libraries = this.workers.filter((worker) => worker instanceof LibraryWorker);
  }

  /** Fills `history`, which may be read meanwhile. */
  async play() {
    const { duration, windowStart } = this.#options;
    this.startedAt = now();
    const from = this.startedAt + windowStart;
    this.history = new History({ from, to: Math.min(from + WINDOW, this.startedAt + duration) });
    this.#endsAt = this.startedAt + duration;

    const lanes = this.workers.flatMap((worker) =>
      worker.lanes.map((lane, i) => this.#work(worker, lane, i)),
    );
    for (const schedule of SCHEDULES) {
      for (const worker of this.workers) this.#keepRunning(worker, schedule);
      this.#follow(schedule.names[0], () => !this.#hasStopped);
    }
    for (const worker of this.libraries) this.#keepRunning(worker, SPREAD);
    // Not into the recovery, whose plain holders clear the `previous` by which the ledger knows a real death.
    this.#follow(DIGEST, () => now() < this.#endsAt);
    await Promise.all([
      this.#harassServers(),
      this.#harassFleet(),
      ...this.workers.map((worker) => this.#harass(worker)),
    ]);
    this.history.checker.settle(now() - SETTLING_TIME);
    // A broken lock may never recover, and the verdict is in.
    if (this.history.checker.examples.length === 0) await this.#recover(Promise.all(lanes));
    // Otherwise the bodies of the spread could report updates that are later than this reading of their counters.
    this.history.owners.isClosed = true;
    const counters = await this.counters.find().toArray();
    this.history.closeLedger();
    this.history.closeRate();
    this.history.checker.finish(Object.fromEntries(counters.map(({ _id, value }) => [_id, value])));
  }

  async stop() {
    this.#endsAt = 0;
    this.#hasStopped = true;
    for (const worker of this.workers ?? []) worker.signal('SIGKILL');
    await this.operator?.close();
    await Promise.all(
      [this.servers, this.application, ...(this.workers ?? []).map((w) => w.link)].map((p) => p?.stop()),
    );
  }

  /** Whether the run goes on after this pause. */
  async #rested(ms) {
    const goesOn = now() + ms < this.#endsAt;
    await pause(goesOn ? ms : Math.max(this.#endsAt - now(), 0));
    return goesOn;
  }

  async #perform(worker, job) {
    const asked = now();
    const hear = this.history.listener(worker, job);
    const result = await worker.perform({ ...job, id: ++this.#jobsMade }, hear);
    this.history.addJob(worker, asked, result);
    return result;
  }

  async #work(worker, { menu, rest }, lane) {
    const random = new Random(this.#options.seed, `${worker.name} ${lane}`);
    while (await this.#rested(random.between(0, rest))) {
      const jobs = [random.pick(menu)(random)].flat();
      const [{ handle, names }] = await Promise.all(jobs.map((each) => this.#perform(worker, each)));
      if (handle) await this.#relay(names, handle, random);
    }
  }

  async #keepRunning(worker, job) {
    while (!this.#hasStopped) {
      await this.#perform(worker, job);
      await pause(100);
    }
  }

  async #follow(name, goesOn) {
    const { ledger, checker } = this.history;
    while (goesOn()) {
      await ledger.read(this.operator, name).catch(({ code, message }) => {
        if (code !== 'UNAVAILABLE' && goesOn())
          checker.report('errors', `the history of ${name}: ${message}`);
      });
      await pause(READING_INTERVAL);
    }
  }

  /** Two workers race for a detached lease, twice. The first winner detaches it again. */
  async #relay(names, handle, random) {
    for (const passesOn of [true, false]) {
      const resumption = job('resume', names, random.between(0, 30), {
        handle,
        passesOn,
        fenced: true,
        wait: 0,
      });
      await Promise.all([0, 1].map(() => this.#perform(random.pick(this.workers), resumption)));
    }
  }

  async #harass(worker) {
    const { operator, clocks } = this;
    await this.#inflict(worker.name, CLIENT_FAULTS, async (fault, random) => {
      const struck = await fault({ worker, random, operator, clocks });
      worker.link.heal();
      return struck;
    });
  }

  async #harassFleet() {
    const scene = { workers: this.workers, ledger: this.history.ledger, isOver: () => now() > this.#endsAt };
    await this.#inflict('fleet', FLEET_FAULTS, (fault, random) => fault({ ...scene, random }));
  }

  async #harassServers() {
    const { servers, operator, libraries } = this;
    const strike = async (fault, random) => {
      const perform = (job) => this.#perform(random.pick(libraries), job);
      return fault((await servers.primary?.()) ?? servers, random, {
        perform,
        operator,
        servers,
        checker: this.history.checker,
      });
    };
    await this.#inflict('servers', SERVER_FAULTS[this.#options.topology], strike, servers.healthy);
  }

  async #inflict(target, table, strike, settle) {
    const { seed, faults, calm } = this.#options;
    const random = new Random(seed, `faults of ${target}`);
    for (const kind of random.deal(faults.filter((kind) => kind in table))) {
      if (!(await this.#rested(random.between(calm / 2, calm * 1.5)))) return;
      const from = now();
      if ((await strike(table[kind], random)) !== false)
        this.history.addFault({ kind, target, from, to: now() });
      await settle?.();
    }
  }

  /**
   * With the faults over, every job must end, and then every worker must get every lock and get through the rate. The
   * partitions must be shared evenly, and each schedule must succeed again.
   */
  async #recover(lanes) {
    const began = now();
    const takeAll = async (worker) => {
      for (const name of NAMES) {
        const patient = job('mutex', [name], 0, { ttl: 30_000, wait: RECOVERY_TIME });
        const taken = async () => (await this.#perform(worker, patient)).outcome === 'OK';
        await until(taken, { timeout: RECOVERY_TIME, what: `${worker.name} to get ${name}` });
      }
    };
    try {
      await until(() => lanes, { timeout: RECOVERY_TIME, what: 'the last jobs to end' });
      await Promise.all(this.workers.map(takeAll));
      this.recoveredIn = now() - began;
      await Promise.all([this.#passRate(), this.#awaitShares()]);
      await this.#awaitTicks(Date.now() - (now() - this.#endsAt));
    } catch (error) {
      this.history.checker.report('recovery', error.message);
    }
  }

  /** Together these weigh more than one span may, so every run that passes has put the rate to the test. */
  async #passRate() {
    const patient = throttled('throttle', 0, { weight: 3, wait: RECOVERY_TIME });
    const pass = (worker) =>
      until(async () => (await this.#perform(worker, patient)).start, {
        timeout: RECOVERY_TIME,
        what: `${worker.name} to get through the rate`,
      });
    await Promise.all(this.libraries.map(pass));
    this.hasPassedRate = true;
  }

  async #awaitShares() {
    const [{ owners }, names] = [this.history, this.libraries.map(({ name }) => name)];
    const flaw = () => owners.flaw(names, now());
    const shares = () => !flaw() && owners.shares(names);
    this.shares = await until(shares, { timeout: RECOVERY_TIME }).catch(() => {
      throw new Error(`The spread did not settle: ${flaw()}`);
    });
  }

  async #awaitTicks(since) {
    const { ledger } = this.history;
    for (const name of Object.keys(ledger.periods)) {
      await until(() => ledger.hasSucceededSince(name, since), {
        timeout: RECOVERY_TIME,
        what: `a success of ${name}`,
      });
    }
    const deadline = now() + STRAGGLING_TIME;
    await until(() => now() > deadline || judgeTicks(ledger).length === 0, { interval: READING_INTERVAL });
  }
}
