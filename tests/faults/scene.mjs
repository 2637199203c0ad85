// What every fault test starts from.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { connect } from 'mongo-locked';
import { proxy, spawnChild, until } from '../rig/index.mjs';

export const TTL = 3000;

/** Long enough that a lock which comes free was released, and did not expire. */
export const LONG = '10 min';

export { isConfirmation, isHoldersRenewal, isWrite, savesHistory } from '../rig/commands.mjs';

/** A database of its own, with client `a` behind a faulty `link` and client `b` connected directly. */
export async function scene(t, deployment, { query, ...options } = {}) {
  const database = `test_${randomUUID().slice(0, 8)}`;
  const link = await proxy(deployment);
  const uri = deployment.uri(database);
  const a = await connectPatiently(link.uri(database, { appName: database, ...query }), {
    holder: 'a',
    ...options,
  });
  const b = await connectPatiently(uri, { holder: 'b' });
  for (const locks of [a, b]) keepLeases(locks);
  t.after(async () => {
    link.heal();
    await Promise.all([a.close(), b.close()]);
    await link.stop();
  });
  link.takeCommands();

  const documents = deployment.client.db(database).collection('locks');
  const leases = async (name) => (await documents.findOne({ _id: name }))?.leases ?? [];
  const untilLeases = (name, count) =>
    until(async () => (await leases(name)).length === count, { what: `${count} leases on ${name}` });
  return { a, b, link, uri, database, documents, leases, untilLeases };
}

/** A test's short `timeout` is meant for its calls, and a loaded machine may need longer to connect. */
export function connectPatiently(uri, options) {
  const attempt = () =>
    connect(uri, options).catch((error) => assert.equal(error.code, 'UNAVAILABLE', error));
  return until(attempt, { timeout: 60_000, what: 'a connection' });
}

/** A lease that is garbage-collected stops renewing, and tests often take one without naming it. */
function keepLeases(locks) {
  const kept = [];
  for (const method of ['acquire', 'tryAcquire']) {
    const take = locks[method].bind(locks);
    locks[method] = (...args) => {
      kept.push(take(...args));
      return kept.at(-1);
    };
  }
}

/** A client in a process of its own. `call` runs one of the actions of `client.mjs` there. */
export function remoteClient(t, uri, env) {
  const child = spawnChild(process.execPath, [fileURLToPath(new URL('client.mjs', import.meta.url)), uri], {
    env,
  });
  t.after(() => child.kill());
  child.call = async (action, ...args) => {
    child.send({ action, args });
    return (await child.next({ action })).result;
  };
  return child;
}

export function untilLost(lease) {
  return until(() => lease.signal.aborted, { what: `the loss of ${lease.name}` });
}

/** Lets `ms` pass, and tells whether every lease is still held. A lost one would have stayed lost. */
export async function survive(leases, ms) {
  await pause(ms);
  return [leases].flat().every((lease) => lease.isHeld);
}

/** Sets a failpoint on the commands of the scene's client `a`, and gives the function that clears it. */
export async function failCommands(deployment, { database }, data, mode = 'alwaysOn') {
  const configure = (rest) => deployment.client.db().command({ configureFailPoint: 'failCommand', ...rest });
  await configure({ mode, data: { appName: database, ...data } });
  return () => configure({ mode: 'off' });
}
