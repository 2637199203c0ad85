// node transfer.mjs FROM TO AMOUNT
// Locks both accounts and fences the transaction, which needs a replica set. An account opens with 100.

import { connect, fenceTransaction, withLock } from 'mongo-locked';
import { MongoClient } from 'mongodb';

const [from, to] = process.argv.slice(2);
const amount = Number(process.argv[4]);

await connect();
const client = new MongoClient(process.env.MONGO_LOCKED_URI);
const accounts = client.db().collection('accounts');
const fences = client.db().collection('fences');

async function add(_id, change, session) {
  const balance = ((await accounts.findOne({ _id }, { session }))?.balance ?? 100) + change;
  if (balance < 0) throw new Error(`${_id} has too little money`);
  await accounts.updateOne({ _id }, { $set: { balance } }, { session, upsert: true });
}

await withLock([`account:${from}`, `account:${to}`], (leases) =>
  client.withSession((session) =>
    session.withTransaction(async () => {
      for (const lease of leases) await fenceTransaction(lease, fences, session);
      await add(to, amount, session);
      await add(from, -amount, session);
    }),
  ),
);
console.log(`moved ${amount} from ${from} to ${to}`);
await client.close();
