export { spawnChild } from './child.mjs';
export { temporaryDirectory } from './cleanup.mjs';
export { skewedClock, skewedServerClock } from './faketime.mjs';
export { proxy } from './proxy.mjs';
export { replicaSet } from './replica-set.mjs';
export { sharded } from './sharded.mjs';
export { standalone } from './standalone.mjs';
export { until } from './until.mjs';
export { WAYS, way } from './ways.mjs';
