// All that the package's entry points are made of. They must import it from here, where a second copy of the package
// gets the first one's: its default client, its async context, its classes and its addon.

import { firstCopyOf } from './copies.js';

/** @internal */
export { loadAddon } from './addon.js';
/** @internal */
export * as read from './arguments.js';
/** @internal */
export { check, port, receive } from './bridge.js';
export { connect } from './connections.js';
export * from './default.js';
export * from './error.js';
export * from './fence.js';
export * from './lazy.js';
/** @internal */
export { toError } from './protocol.js';
/** @internal */
export { reportOf } from './report.js';

module.exports = firstCopyOf('core', module.exports);
