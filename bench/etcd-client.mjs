import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { credentials, makeGenericClientConstructor } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';

const { Etcd } = loadSync(fileURLToPath(new URL('etcd.proto', import.meta.url)), { longs: String });
const Client = makeGenericClientConstructor({
  grant: { ...Etcd.Grant, path: '/etcdserverpb.Lease/LeaseGrant' },
  lock: { ...Etcd.Lock, path: '/v3lockpb.Lock/Lock' },
  unlock: { ...Etcd.Unlock, path: '/v3lockpb.Lock/Unlock' },
});

/** Longer than any measurement, so that no lease needs renewing. */
const LEASE_SECONDS = 3600;

/**
 * etcd's lock service, as one of the `libraries`. etcd takes callers with the same lease for one holder, so each needs
 * its own. A lease is used again, since a new one would cost a write.
 */
export function connectToEtcd(host) {
  const client = new Client(host, credentials.createInsecure());
  const [grant, lock, unlock] = ['grant', 'lock', 'unlock'].map((call) =>
    promisify(client[call]).bind(client),
  );
  const spare = [];
  return {
    async acquire(name) {
      const lease = spare.pop() ?? (await grant({ seconds: LEASE_SECONDS })).id;
      return { lease, key: (await lock({ name: Buffer.from(name), lease })).key };
    },
    async release({ lease, key }) {
      await unlock({ key });
      spare.push(lease);
    },
  };
}
