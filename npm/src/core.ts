// All that the package's entry points are made of. They must import it from here, where a second copy of the package
// gets the first one's: its default client, its async context, its classes and its addon.

import { firstCopyOf } from './common/copies.js';

/** @internal */
export { callSync, receive } from './bridge/calls.js';
/** @internal */
export * as read from './client/arguments.js';
export { createLocks } from './client/client.js';
export { connect } from './client/default-client.js';
export * from './client/named-exports.js';
/** @internal */
export { reportOf } from './client/report.js';
export * from './common/error.js';
export * from './fence/fenced.js';

module.exports = firstCopyOf('core', module.exports);
