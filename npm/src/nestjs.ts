export { currentLease, Locked, Scheduled } from './nestjs-decorators.js';
export { LocksModule, type LocksModuleAsyncOptions, type LocksModuleOptions } from './nestjs-module.js';
export { LocksService } from './nestjs-service.js';
