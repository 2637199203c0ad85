// All that the package's entry points are made of. They must import it from here, where a second copy of the package
// gets the first one's: its default client, its async context, its classes and its addon.

import { firstCopyOf } from './common/copies.js';

/** @internal */
export { loadAddon } from './bridge/addon.js';
/** @internal */
export { check, controlTestStore, receive } from './bridge/calls.js';
/** @internal */
export * as read from './client/arguments.js';
export { connect } from './client/connections.js';
export * from './client/default.js';
export * from './client/lazy.js';
/** @internal */
export { reportOf } from './client/report.js';
export * from './common/error.js';
export * from './fence/fenced.js';

module.exports = firstCopyOf('core', module.exports);
