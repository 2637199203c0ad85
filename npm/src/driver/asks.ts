// What the addon asks of Node's driver, and why it may get no result. The other side is
// crates/mongo-locked-node/src/driver.rs.

import type { Document } from './types.js';

export type Ask =
  | { kind: 'open'; uri: string | null; timeout: number }
  | { kind: 'run' | 'query' | 'openCursor'; database: string; command: Document }
  | { kind: 'changes'; database: string; collection: string; pipeline: Document[]; heartbeat: number }
  | { kind: 'close' };

type Cause =
  | 'unsent'
  | 'unconfirmed'
  | 'lasting'
  | 'invalid'
  | 'notConfigured'
  | 'unauthorized'
  | 'incompatible'
  | 'closed';

export type Fault = { server: [code: number, message: string] } | { [Key in Cause]?: string };
