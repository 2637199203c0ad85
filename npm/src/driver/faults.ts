// Says what an error of Node's driver is. What to do about it is for the core to decide.

import { messageOf } from '../common/thrown.js';
import type { Fault } from './asks.js';

export class DriverFault extends Error {
  constructor(readonly fault: Fault) {
    super('the command was not sent');
  }
}

export const CLOSED: Fault = { closed: 'the application has closed its MongoClient' };

/** Node names the certificate whenever it refuses one. */
const TLS_REFUSAL = /certificate/i;

/** OpenSSL's parts that read a key. The driver reports their errors as those of a socket. */
const UNUSABLE_KEY = /(DECODER|PEM|Provider) routines/;

/** The driver may quote a setting, however long. */
const MAX_QUOTED_LENGTH = 300;

export function faultOf(error: unknown): Fault {
  if (error instanceof DriverFault) return error.fault;
  const { name, code, syscall } = Object(error);
  const message = messageOf(error);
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
      // A file with a certificate or a key cannot be read.
      return syscall === 'open' ? invalid(message) : { unconfirmed: message };
  }
}

export function invalid(message: string): Fault {
  return {
    invalid: `the connection settings are invalid: ${message.slice(0, MAX_QUOTED_LENGTH).toWellFormed()}`,
  };
}

function ofSelection(error: unknown, message: string): Fault {
  const servers: { address: string; error?: Error | null }[] = [
    ...(Object(error).reason?.servers?.values() ?? []),
  ];
  if (UNUSABLE_KEY.test(message)) return invalid(`tlsCertificateKeyFile cannot be used: ${message}`);
  // While some server has another reason, it may yet become the primary.
  if (servers[0] && servers.every(({ error }) => TLS_REFUSAL.test(error?.message ?? ''))) {
    const advice = 'check it against tlsCAFile, or issue a new one';
    return { lasting: `the TLS certificate of ${servers[0].address} was refused (${message}); ${advice}` };
  }
  return { unsent: `found no server that takes writes, which in a replica set needs a majority: ${message}` };
}
