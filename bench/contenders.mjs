import { join, resolve } from 'node:path';
import { root } from './checkout.mjs';
import { etcdCluster } from './etcd-cluster.mjs';

const node = (library) => (uri) => [
  process.execPath,
  ['--expose-gc', join(root, 'bench/worker.mjs'), uri, library],
];

const built = (program) => resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', 'release', program);
const rust = (program, library) => (uri) => [built(program), [uri, library]];

/** Ours has to wait for the journal only where it grants: in a new lease, which names its holder, and in a booking of a rate. */
const OURS = { kind: 'ours', markOfGrant: '"limit":1,"holder"' };
const OUR_RATE = { kind: 'ours', markOfGrant: '"booked"' };

/** Everything that is measured on MongoDB. `waits` marks those that can wait for a busy lock. */
export const contenders = [
  { label: 'mongo-locked (Node)', ...OURS, waits: true, command: node('ours') },
  { label: 'mongo-locked (Rust)', ...OURS, waits: true, command: rust('bench-ours', 'ours') },
  { label: 'mongo-locks (Node)', kind: 'peer', command: node('mongo-locks') },
  { label: 'locco (Node)', kind: 'peer', waits: true, command: node('locco') },
  { label: 'distributed-lock-mongo (Rust)', kind: 'peer', waits: true, command: rust('bench-peer', 'peer') },
  { label: 'bare driver (Node)', kind: 'floor', command: node('floor') },
  { label: 'bare driver (Rust)', kind: 'floor', command: rust('bench-peer', 'floor') },
];

const etcd = { label: 'etcd (Node)', kind: 'etcd', waits: true, command: node('etcd'), deploy: etcdCluster };

/** etcd has three members, so it stands beside a replica set of three. */
export const contendersOn = (topology) =>
  /^(replica set|members)/.test(topology) ? [...contenders, etcd] : contenders;

export const ours = contenders.filter(({ kind }) => kind === 'ours');
export const [oursInNode, oursInRust] = ours;

export const overClient = {
  label: "over the application's client (Node)",
  ...OURS,
  command: node('ours over a client'),
};

export const inWasm = {
  label: 'in WebAssembly (Node)',
  kind: 'ours',
  command: (uri) => ['env', ['MONGO_LOCKED_RUNTIME=wasm', ...node('ours')(uri).flat()]],
};

/** The package again, in the worker of the load workloads. */
export const underLoad = {
  ...oursInNode,
  command: (uri) => [process.execPath, ['--expose-gc', join(root, 'bench/load-worker.mjs'), uri]],
};

export const scheduler = {
  ...oursInNode,
  command: (uri) => [process.execPath, [join(root, 'bench/schedule-worker.mjs'), uri]],
};

export const inTheShell = {
  label: 'mongo-locked (Shell)',
  kind: 'ours',
  command: (uri) => [built('mongo-locked'), ['--uri', uri]],
};

export const valueReader = {
  ...oursInNode,
  command: (uri) => [process.execPath, ['--expose-gc', join(root, 'bench/value-worker.mjs'), uri]],
};

export const candidate = {
  ...oursInNode,
  command: (uri) => [process.execPath, [join(root, 'bench/leader-worker.mjs'), uri]],
};

export const throttled = {
  ...oursInNode,
  command: (uri) => [process.execPath, [join(root, 'bench/rate-worker.mjs'), uri]],
};

export const member = {
  ...oursInNode,
  command: (uri) => [process.execPath, [join(root, 'bench/partition-worker.mjs'), uri]],
};

/** Rate limiters, for which a cycle is one decision. */
export const limiters = [
  { label: oursInNode.label, ...OUR_RATE, command: node('our rate') },
  { label: oursInRust.label, ...OUR_RATE, command: rust('bench-ours', 'rate') },
  { label: 'rate-limiter-flexible (Node)', kind: 'peer', command: node('rate-limiter-flexible') },
];

const fleet = (label, kind, library) => ({
  label,
  kind,
  command: (uri) => [process.execPath, [join(root, 'bench/fleet-worker.mjs'), uri, library]],
});

/** What the fleet workloads measure. The Rust peer is left out, since its worker has only one client. */
export const fleets = {
  ours: fleet('mongo-locked', 'ours', 'ours'),
  polling: fleet('polling loop', 'floor', 'polling'),
  'mongo-locks': fleet('mongo-locks', 'peer', 'mongo-locks'),
  locco: fleet('locco', 'peer', 'locco'),
};

const rival = (label, library) => ({
  label,
  command: (uri) => [process.execPath, [join(root, 'bench/contention-worker.mjs'), uri, library]],
});

/** What the contention workloads measure. */
export const rivals = { ours: rival('mongo-locked', 'ours'), polling: rival('polling lock', 'polling') };
