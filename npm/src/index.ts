export { connect } from './connections.js';
export {
  acquire,
  acquireLock,
  close,
  extendLock,
  getLockStatus,
  inspect,
  list,
  once,
  releaseLock,
  revoke,
  tryAcquire,
  withLock,
} from './default.js';
export { LockError, type LockErrorCode } from './error.js';
export { type CollectionLike, type Fenced, fenced } from './fence.js';
export { forget, history, schedule } from './jobs.js';
export { createLocks } from './lazy.js';
export { elect, resume, watch } from './leaders.js';
export { outside } from './outside.js';
export type * from './types.js';
