import { ModulesContainer } from '@nestjs/core';
import { firstCopyOf } from './copies.js';

export { currentLease, Locked, Scheduled } from './nestjs-decorators.js';
export { LocksModule, type LocksModuleAsyncOptions, type LocksModuleOptions } from './nestjs-module.js';
export { LocksService } from './nestjs-service.js';

// The module finds only its own copy's decorators, and works only with the copy of Nest that it has imported.
module.exports = firstCopyOf(ModulesContainer, module.exports);
