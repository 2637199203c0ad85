import { ModulesContainer } from '@nestjs/core';
import { firstCopyOf } from '../common/copies.js';

export { currentLease, Locked, Scheduled } from './decorators.js';
export { LocksModule, type LocksModuleAsyncOptions, type LocksModuleOptions } from './module.js';
export { LocksService } from './service.js';

// The module finds only its own copy's decorators, and works only with the copy of Nest that it has imported.
module.exports = firstCopyOf(ModulesContainer, module.exports);
