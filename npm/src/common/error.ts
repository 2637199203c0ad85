import type { LossReason } from './types.js';

/** The class of a `LockError`. Later releases may add codes. */
export type LockErrorCode =
  | 'BUSY'
  | 'LOST'
  | 'UNAVAILABLE'
  | 'UNAUTHORIZED'
  | 'INVALID_ARGUMENT'
  | 'NOT_CONFIGURED'
  | 'INCOMPATIBLE'
  | 'REENTERED'
  | 'DEADLOCK'
  | 'CLOSED'
  | 'FAILED';

/** What went wrong, and with which lock. No error shows a password. */
export class LockError extends Error {
  static {
    LockError.prototype.name = 'LockError';
  }

  /** The class of this error. */
  readonly code: LockErrorCode;
  /** The name of the lock, if the error is about one. */
  declare readonly lock?: string;
  /** For `BUSY`: who holds the lock. */
  declare readonly holder?: string;
  /** For a `BUSY` that comes from a rate: how long the caller would have had to wait, in milliseconds. */
  declare readonly retryAfter?: number;
  /** For `LOST`: why. */
  declare readonly reason?: LossReason;
  /** What the body returned, if the call has failed all the same, as with `LOST`. The property is there if and only if the body ran. */
  declare readonly value?: unknown;

  constructor(
    code: LockErrorCode,
    message: string,
    details?: Pick<LockError, 'lock' | 'holder' | 'retryAfter' | 'reason' | 'value'>,
  ) {
    super(message);
    this.code = code;
    Object.assign(this, details);
  }
}

/** @internal An error about one lock, whose message starts with the lock's name. */
export function errorAbout(
  lock: string,
  code: LockErrorCode,
  message: string,
  details?: Pick<LockError, 'reason' | 'value'>,
): LockError {
  return new LockError(code, `lock ${JSON.stringify(lock)}: ${message}`, { lock, ...details });
}
