import { randomBytes } from 'node:crypto';

/**
 * A URI on a new database, unless one is given. `query` is an object or a query string laid over the
 * defaults; an `undefined` in it removes one.
 */
export function formatUri({ hosts, credentials, defaults }, database = freshDatabase(), query = {}) {
  const overrides = typeof query === 'string' ? Object.fromEntries(new URLSearchParams(query)) : query;
  const options = Object.entries({ ...defaults, ...overrides })
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}=${encodeURIComponent(value)}`);
  const user = credentials ? `${credentials.username}:${credentials.password}@` : '';
  return `mongodb://${user}${hosts.join(',')}/${database}${options.length > 0 ? '?' : ''}${options.join('&')}`;
}

function freshDatabase() {
  return `test_${randomBytes(6).toString('hex')}`;
}
