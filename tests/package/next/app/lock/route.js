import { connect, inspect, withLock } from 'mongo-locked';

export async function POST() {
  await connect();
  return withLock('next', async ({ token }) => {
    const { holders } = await inspect('next');
    return Response.json({ token, holders: holders.map((holder) => holder.token) });
  });
}
