// node transfer.mjs FROM TO AMOUNT
// Locks both accounts and changes them through the fence in one transaction, which needs a replica set.
// An account opens with 100.

import { connect, fenced, withLock } from 'mongo-locked';
import { MongoClient } from 'mongodb';

const [from, to] = process.argv.slice(2);
const amount = Number(process.argv[4]);

await connect();
const client = new MongoClient(process.env.MONGO_LOCKED_URI);
const accounts = client.db().collection('accounts');

async function add(account, _id, change) {
  const balance = ((await account.findOne({ _id }, { upsert: true })).balance ?? 100) + change;
  if (balance < 0) throw new Error(`${_id} has too little money`);
  await account.updateOne({ _id }, { $set: { balance } });
}

// The locks come first, so that the transaction neither waits for them nor commits after their release.
await withLock([`account:${from}`, `account:${to}`], ([payer, payee]) =>
  client.withSession((session) =>
    session.withTransaction(async () => {
      await add(fenced(payee, accounts, { session }), to, amount);
      await add(fenced(payer, accounts, { session }), from, -amount);
    }),
  ),
);
console.log(`moved ${amount} from ${from} to ${to}`);
await client.close();
