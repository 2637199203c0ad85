// What goes wrong. A fault lasts as long as its function, and gives `false` if it found nothing to strike.

import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { isHoldersRenewal, isWrite, savesHistory } from '../rig/commands.mjs';
import { until } from '../rig/until.mjs';
import { now } from './clock.mjs';
import { DATABASE, job, LEADERS, SCHEDULES, TTL } from './jobs.mjs';

export const ELECTION_TIMEOUT = 2000;

/** A schedule looks once a second while a run is under way elsewhere. */
const TAKEOVER_TIME = 1200;

const renewsLeader = (command) => LEADERS.includes(command.body.query?._id) && isHoldersRenewal(command);

/** From a blip to well past a TTL. */
const aWhile = (random) => random.between(TTL / 10, TTL * 1.5);

/** What the trap caught, unless no such request comes. */
const sprung = (trap) => Promise.race([trap, pause(TTL)]);

/** For a fault that only has to be switched on. The link is healed after every fault. */
const lasting =
  (begin) =>
  async ({ worker, random }) => {
    begin(worker.link, random);
    await pause(aWhile(random));
  };

/** For a fault that catches one write, and sends it some time later. */
const belated =
  (trap, send) =>
  async ({ worker, random }) => {
    const caught = await sprung(worker.link[trap](isWrite));
    if (!caught) return false;
    await pause(aWhile(random));
    await sprung(caught[send]().catch(() => {}));
  };

export const CLIENT_FAULTS = {
  cut: lasting((link) => link.cut()),
  swallow: lasting((link) => link.swallow()),
  strand: lasting((link) => link.strand()),
  'slow-requests': lasting((link, random) => link.delayRequests(random.between(20, TTL))),
  'slow-replies': lasting((link, random) => link.delayReplies(random.between(20, TTL))),
  'slow-history': lasting((link) => link.delayRequests(TTL, savesHistory)),
  duplicate: belated('duplicateNext', 'replay'),
  'late-write': belated('holdNext', 'land'),

  async 'lost-reply'({ worker, random }) {
    return Boolean(
      await sprung(worker.link.dropNextReply(isWrite, { disconnect: random.pick([true, false]) })),
    );
  },

  /** A renewal is confirmed late, and nothing gets through after it: the worst case for a deadline. */
  async 'last-reply'({ worker: { link }, random }) {
    if (!(await sprung(link.duplicateNext(renewsLeader)))) return false;
    link.delayReplies(random.between(TTL * 0.3, TTL * 0.45));
    link.delayRequests(TTL * 1.5);
    await pause(TTL * 1.5);
  },

  async kill({ worker }) {
    worker.env = {};
    worker.signal('SIGKILL');
  },

  terminate: ({ worker }) => worker.terminate(),

  async stop({ worker, random }) {
    worker.signal('SIGSTOP');
    await pause(aWhile(random));
    worker.signal('SIGCONT');
  },

  /** Restarts the worker ten minutes fast or slow. It stays so until it is next killed. */
  async skew({ worker, random, clocks }) {
    worker.env = random.pick(clocks).env;
    worker.signal('SIGKILL');
  },

  async revoke({ operator, random }) {
    const name = random.pick(LEADERS);
    try {
      const [holder] = (await operator.inspect(name)).holders;
      return holder !== undefined && (await operator.revoke(name, { token: holder.token }));
    } catch (error) {
      if (error.code !== 'UNAVAILABLE') throw error;
      return false;
    }
  },
};

export const FLEET_FAULTS = {
  /** Replaces each worker in turn, in the worst order: next is always the one that has taken the job over. */
  async deploy({ workers, ledger, random, isOver }) {
    const old = new Set(workers);
    const findRunner = () => [...old].find(({ name }) => name === ledger.runnerOf(SCHEDULES[0].names[0]));
    for (let patience = SCHEDULES[0].period; old.size > 0 && !isOver(); patience = TAKEOVER_TIME) {
      const deadline = now() + patience;
      await until(() => findRunner() || isOver() || now() > deadline);
      const worker = findRunner() ?? random.pick([...old]);
      old.delete(worker);
      await worker.terminate();
    }
  },
};

const outage = (begin, end) => async (primary, random) => {
  await primary[begin]();
  await pause(random.between(ELECTION_TIMEOUT * 1.5, ELECTION_TIMEOUT * 2.5));
  await primary[end]();
};

/** The server answers a release and then forgets it. The operator, whom no other fault strikes, has to repeat it. */
const undoneRelease =
  (stopDisk, forget) =>
  async (server, _, { operator, servers, checker }) => {
    const lease = await operator.acquire(`ledger-${randomUUID()}`, { ttl: '10 min' });
    await stopDisk(server);
    await lease.release().finally(() => forget(server));
    await servers.healthy?.();
    const locks = servers.client.db(DATABASE).collection('locks');
    const isGone = async () => !(await locks.findOne({ 'leases.token': lease.token, _id: lease.name }));
    await until(isGone, { timeout: 20_000 }).catch(() =>
      checker.report('release', 'a release was not repeated'),
    );
  };

const PRIMARY_FAULTS = {
  'release-and-isolate': undoneRelease(
    (primary) => primary.isolate(),
    (primary) => pause(ELECTION_TIMEOUT * 2.5).then(() => primary.rejoin()),
  ),
  'kill-primary': outage('kill', 'start'),
  'freeze-primary': outage('freeze', 'thaw'),
  'isolate-primary': outage('isolate', 'rejoin'),
  // Refused if no secondary catches up in time.
  'step-down': (primary) => primary.stepDown({ seconds: 3 }).catch(() => false),
};

/** A crash with writes that were made and not yet flushed. Any that was acknowledged is then forgotten. */
async function crashWithStalledJournal(server, random) {
  await server.stallJournal();
  await pause(random.between(20, 400));
  await server.crash();
}

/** The worst moment: a grant has just been written. A worker that was told of it is still at work afterwards. */
async function crashAfterGrant(server, random, { perform }) {
  const name = `vault-${randomUUID()}`;
  // No renewal falls due meanwhile, which would tell the holder.
  const take = () => perform(job('mutex', [name], TTL * 1.5, { ttl: 60_000, wait: 0 }));
  // Otherwise the other workers' writes flush the grant before the kill can arrive.
  await server.stallJournal();
  let hasEnded = false;
  const holding = take().finally(() => {
    hasEnded = true;
  });
  const locks = server.client.db(DATABASE).collection('locks');
  await until(async () => hasEnded || (await locks.findOne({ _id: name })), { interval: 1, timeout: 90_000 });
  await pause(random.between(0, 10));
  await server.crash();
  await Promise.all([holding, take()]);
}

const STANDALONE_FAULTS = {
  crash: (server) => server.crash(),
  'crash-after-grant': crashAfterGrant,
  'release-and-crash': undoneRelease(
    (server) => server.stallJournal(),
    (server) => server.crash(),
  ),
  'stall-and-crash': crashWithStalledJournal,
  async 'stall-journal'(server, random) {
    const resume = await server.stallJournal();
    await pause(aWhile(random));
    await resume();
  },
};

/** By topology. Each is given the primary, or the only server, and what else it needs of the run. */
export const SERVER_FAULTS = { 'replica-set': PRIMARY_FAULTS, standalone: STANDALONE_FAULTS };
