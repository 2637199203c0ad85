import {
  acquire,
  connect,
  getLockStatus,
  type Lease,
  LockError,
  once,
  schedule,
  withLock,
} from 'mongo-locked';

await connect();
{
  await using lease = await acquire('typed', { holder: 'me' });
  console.log(lease.isHeld, await getLockStatus('typed'));
}
console.log(await getLockStatus('typed'));

export async function typesOnly(names: string[], error: unknown) {
  const token: number = await withLock('a', async (lease) => lease.token);
  const pair: [Lease, Lease] = await withLock(['a', 'b'], { wait: '5s' }, (leases) => leases);
  const many: Lease[] = await withLock(names, (leases) => leases);
  const result = await once('a', { every: '1h' }, async () => 'sent');
  const outcome: string = result.ran ? result.value : result.reason;
  const ticked = await once('a', { cron: '@daily', force: true }, (_, { tick }) => tick);
  const shared = await once('a', { remember: '1h', share: true }, async () => 7);
  const values: [Date | false, number] = [
    ticked.ran && ticked.value,
    shared.ran || shared.reason === 'done' ? shared.value : 0,
  ];
  await schedule('a', { cron: '@daily', retryDelay: '1m' }, (_, { attempt }) => attempt).stop();
  // @ts-expect-error: a tick has no value to share
  await once('a', { cron: '@daily', share: true }, () => {});
  // @ts-expect-error: the option is misspelt
  await acquire('a', { tll: 5000 });
  // @ts-expect-error: every and remember exclude each other
  await once('a', { every: '1h', remember: '1h' }, () => {});
  // @ts-expect-error: there is no such code
  if (error instanceof LockError && error.code === 'TIMEOUT') return;
  return { token, pair, many, outcome, values };
}
