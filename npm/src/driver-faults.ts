// Says what an error of Node's driver is. What to do about it is for the core to decide.

import type { Fault } from './protocol.js';

export class DriverFault extends Error {
  constructor(readonly fault: Fault) {
    super('the command was not sent');
  }
}

export const CLOSED: Fault = { closed: 'the application has closed its MongoClient' };

/** Node's and OpenSSL's words for a handshake that will fail again. */
const TLS_REFUSAL = /certificate|altnames|alert unknown ca/i;

export function faultOf(error: unknown): Fault {
  if (error instanceof DriverFault) return error.fault;
  const { name, code, message: text, syscall } = Object(error);
  const message = String(text ?? error).toWellFormed();
  switch (name) {
    case 'MongoServerError':
      return typeof code === 'number' ? { server: [code, message] } : { unconfirmed: message };
    // Its code says why the write is not durable, and not that the write was refused.
    case 'MongoWriteConcernError':
      return { unconfirmed: `the write did not reach the disks of a majority: ${message}` };
    case 'MongoServerSelectionError':
      return ofSelection(error, message);
    case 'MongoNotConnectedError':
      return CLOSED;
    case 'MongoMissingCredentialsError':
      return { unauthorized: `MongoDB refused the credentials: ${message}` };
    case 'MongoCompatibilityError':
      return { incompatible: `locking needs MongoDB 5.0 or later: ${message}` };
    case 'MongoParseError':
    case 'MongoMissingDependencyError':
      return invalid(message);
    default:
      return syscall === 'open' ? invalid(message) : { unconfirmed: message };
  }
}

export function invalid(message: string): Fault {
  return { invalid: `the connection settings are invalid: ${message}` };
}

function ofSelection(error: unknown, message: string): Fault {
  const servers: { error?: Error | null }[] = [...(Object(error).reason?.servers?.values() ?? [])];
  // While some server has another reason, it may yet become the primary.
  if (servers.length > 0 && servers.every(({ error }) => TLS_REFUSAL.test(error?.message ?? ''))) {
    return { lasting: `the TLS handshake failed: ${message}` };
  }
  return { unsent: `found no server that takes writes, which in a replica set needs a majority: ${message}` };
}
