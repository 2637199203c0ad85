import { Member } from './member.mjs';
import { Network } from './network.mjs';
import { Site } from './site.mjs';
import { until } from './until.mjs';

const PATIENCE = 120_000;

/**
 * A replica set with a primary. Takes the options of `Site`, and:
 * - `members`: how many
 * - `electionTimeout`: in milliseconds; MongoDB's default unless given
 * - `config`: further fields of the set's configuration
 * - `isolable`: allows `isolate()`, by passing all traffic through this process; turns test commands on
 * - `network`: what that traffic passes through, if not a `Network` of the set's own
 */
export async function replicaSet({
  members: size = 1,
  electionTimeout,
  config,
  isolable = false,
  network = isolable ? new Network() : undefined,
  ...options
} = {}) {
  if (isolable && options.tls) throw new Error('An isolable set cannot use TLS, which hides who is calling');

  return Site.build({ ...options, testCommands: options.testCommands || isolable }, async (site) => {
    site.onStop(() => network?.close());
    const names = Array.from({ length: size }, (_, index) => `member-${index}`);
    const members = await formSet(site, { set: 'rs', names, network, electionTimeout, config });
    await site.createRootUser((await primaryOf(members)).server.host);

    return {
      ...(await site.deployment(
        members.map(({ host }) => host),
        { replicaSet: 'rs' },
      )),
      members,
      // A gate never stops a client, so a proxy can save that hop.
      pastGates: new Map(members.map(({ host, server }) => [host, server.host])),
      directlyTo: ({ server }) => site.deployment([server.host], { directConnection: true }),
      primary: () => primaryOf(members),
      healthy: () => untilHealthy(members),
    };
  });
}

/** Starts the members of one set, and waits until all have taken their roles. */
export async function formSet(site, { set, names, args = [], network, electionTimeout, config }) {
  const members = await Promise.all(
    names.map(async (name) => {
      const server = await site.startMongod(name, [`--replSet=${set}`, '--oplogSize=256', ...args]);
      return new Member({ site, server, network, host: (await network?.addGate(server)) ?? server.host });
    }),
  );

  const founder = site.client([members[0].server.host], { directConnection: true }, { anonymous: true });
  await founder.db().command({
    replSetInitiate: {
      _id: set,
      configsvr: args.includes('--configsvr'),
      members: members.map(({ host }, _id) => ({ _id, host })),
      settings: electionTimeout ? timingFor(electionTimeout) : {},
      ...config,
    },
  });
  if (members.length > 1) await hurryElection(founder, members);
  await untilHealthy(members);
  await founder.close();
  return members;
}

/** Keeps MongoDB's own ratio, without which a short timeout would pass between two heartbeats. */
function timingFor(electionTimeout) {
  return { electionTimeoutMillis: electionTimeout, heartbeatIntervalMillis: Math.ceil(electionTimeout / 5) };
}

/** A new set would otherwise sit out a whole election timeout. */
function hurryElection(founder, members) {
  const elected = async () => {
    // Refused until enough members have the configuration, and always under auth.
    await founder
      .db()
      .command({ replSetStepUp: 1 })
      .catch(() => {});
    return currentPrimary(members);
  };
  return until(elected, { timeout: PATIENCE, interval: 200, what: 'the first election' });
}

function primaryOf(members) {
  return until(() => currentPrimary(members), { timeout: PATIENCE, what: 'a primary' });
}

/** An isolated primary keeps its title for a while, so it does not count; nor does one of an older term. */
async function currentPrimary(members) {
  const connected = members.filter((member) => !member.isIsolated);
  const views = await Promise.all(connected.map(async (member) => ({ member, ...(await member.hello()) })));
  return views
    .filter((view) => view.isWritablePrimary)
    .sort((a, b) => String(b.electionId).localeCompare(String(a.electionId)))[0]?.member;
}

async function untilHealthy(members) {
  const isHealthy = async () => (await stragglersAmong(members)).length === 0;
  const waitFor = (timeout) =>
    until(isHealthy, { timeout, interval: 50, what: 'one primary, with every other member following it' });
  try {
    await waitFor(PATIENCE / 3);
  } catch {
    // On rare occasions a mongod does not recover from a fault. That says nothing about the lock.
    const stragglers = await stragglersAmong(members);
    for (const { server } of stragglers) {
      console.error(
        `${server.name} has not rejoined its set, and is restarted. Its log ends:\n${server.logTail}`,
      );
      await server.kill();
      await server.start();
    }
    await waitFor(PATIENCE);
  }
}

/** The members that are neither the primary nor following it. */
async function stragglersAmong(members) {
  const views = await Promise.all(members.map((member) => member.hello()));
  const primary = views.find((view) => view?.isWritablePrimary);
  // A member that has yet to roll back also calls itself a secondary, but its last write is of an old term.
  const term = (view) => String(view.lastWrite?.opTime.t);
  const isInLine = (view) =>
    primary && (view === primary || (view?.secondary && term(view) === term(primary)));
  return members.filter((_, index) => !isInLine(views[index]));
}
