import { inspect, withLock } from 'mongo-locked';

export async function POST() {
  return withLock('next', async ({ token }) => {
    const { holders } = await inspect('next');
    return Response.json({ token, holders: holders.map((lease) => [lease.holder, lease.token]) });
  });
}
