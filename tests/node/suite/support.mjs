import { fileURLToPath } from 'node:url';
import { connect, createLocks } from 'mongo-locked';
import { createTestStore } from 'mongo-locked/testing';
import { spawnChild } from '../../rig/index.mjs';

export const root = fileURLToPath(new URL('../../..', import.meta.url));

/** A loaded machine can take longer than the default timeout to create a database or to log in. */
export const PATIENT = { timeout: '2m' };

/** Two clients on one store, which close with the test. */
export async function twoClients(t, uri = `memory://${crypto.randomUUID()}`) {
  const clients = [
    await connect(uri, { ...PATIENT, holder: 'a' }),
    await connect(uri, { ...PATIENT, holder: 'b' }),
  ];
  t.after(() => Promise.all(clients.map((client) => client.close())));
  return clients;
}

/**
 * Runs `main` as a program of its own, so it cannot use the variables around it. It is given the package's
 * exports unless `imports` is false, `input`, and `report`, which sends an event to the test.
 */
export function program(main, { input, env, flags = [], imports = true } = {}) {
  const source = `
    const locks = ${imports} ? await import('mongo-locked') : {};
    const report = (event) => console.log(JSON.stringify(event));
    await (${main})({ ...locks, input: ${JSON.stringify(input)}, report });`;
  return spawnChild(process.execPath, [...flags, '--input-type=module', '--eval', source], {
    cwd: root,
    env: { MONGO_LOCKED_URI: '', ...env },
  });
}

/** What a program reported, once it has exited by itself and without an error. */
export async function reportsOf(main, options) {
  const child = program(main, options);
  const { code, signal } = await child.exit({ timeout: 300_000 });
  if (code !== 0)
    throw new Error(`The program ended with ${signal ?? code}: ${JSON.stringify(child.events)}`);
  return child.events;
}

export function failureOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, not ${JSON.stringify(value)}`)),
    (error) => error,
  );
}

export function inSeconds(seconds) {
  return new Date(Date.now() + seconds * 1000);
}

export function blockEventLoop(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export async function aborted(signal) {
  if (!signal.aborted) await new Promise((resolve) => signal.addEventListener('abort', resolve));
  return signal.reason;
}

/** Midnight, when a test store of `inTestStore` starts. */
export const START = new Date('2030-01-01T00:00:00Z');

/** A test store, and `client`, which gives a new client of it that closes with the test. */
export function inTestStore(t) {
  const store = createTestStore({ now: START });
  function client(options) {
    const locks = createLocks(store.uri, options);
    t.after(() => locks.close({ timeout: 0 }));
    return locks;
  }
  return { store, client };
}

export const throwing = (error) => () => Promise.reject(error);

export const refused = (message) => ({ code: 'INVALID_ARGUMENT', message });

export async function outcomesOf(locks, name) {
  return (await locks.history(name)).map(({ outcome }) => outcome).reverse();
}
