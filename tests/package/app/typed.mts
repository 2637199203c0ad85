import {
  acquire,
  connect,
  forget,
  getLockStatus,
  type JsonForm,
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
  const values: [Date | false, number] = [ticked.ran && ticked.value, shared.value];
  await schedule('a', { cron: '@daily', retryDelay: '1m' }, (_, { attempt }) => attempt).stop();
  schedule(
    'a',
    { every: '1h', attempts: 5, onError: (_, { tick, final }) => final && tick?.getTime() },
    () => {},
  );
  await once('a', { every: '1h', attempts: 2, maxHold: 'forever' }, (_, { tick }) => tick.getTime());
  // @ts-expect-error: a schedule has one timetable
  schedule('a', { every: '1h', cron: '@daily' }, () => {});
  // @ts-expect-error: the option is misspelt
  await acquire('a', { tll: 5000 });
  // @ts-expect-error: every and remember exclude each other
  await once('a', { every: '1h', remember: '1h' }, () => {});
  // @ts-expect-error: there is no such code
  if (error instanceof LockError && error.code === 'TIMEOUT') return;
  return { token, pair, many, outcome, values };
}

type Same<A, B> = [A, B] extends [B, A] ? true : false;
type Tree = Date | Tree[] | { [key: string]: Tree };

interface Order {
  id: { toJSON(): string };
  /** As a Mongoose document has it. */
  buyer: { toJSON(): { since: Date }; toJSON<T>(options?: object): T };
  at: Date;
  paid?: Date;
  bytes: Buffer;
  span: [Date, number];
  notes: (string | undefined)[];
  parent: Order | null;
  total(): number;
}

interface OrderAsJson {
  id: string;
  buyer: { since: string };
  at: string;
  paid?: string;
  bytes: { type: 'Buffer'; data: number[] };
  span: [string, number];
  notes: (string | null)[];
  parent: OrderAsJson | null;
}

export async function sharedValues(load: () => Promise<Order>, tree: JsonForm<Tree>) {
  const { value, token } = await once('a', { remember: ({ at }) => at.getTime(), share: true }, load);
  const isJsonForm: Same<typeof value, OrderAsJson> = true;
  await forget('a', { token });
  const daily: string = (await once('a', { cron: '@daily', share: true }, (_, { tick }) => tick)).value;
  const patient: number = (await once('a', { every: '1h', share: true, wait: 'forever' }, () => 7)).value;
  // @ts-expect-error: a wait may run out
  const hasty: number = (await once('a', { remember: '1h', share: true, wait: '1s' }, () => 7)).value;
  const remember = (order: Order) => order.total();
  const own = await once('a', { remember }, (lease) => (lease.isHeld ? load() : load()));
  const at: Date | 'busy' | 'done' | 'failed' | 'paused' = own.ran ? own.value.at : own.reason;
  return [isJsonForm, daily, patient, hasty, at, typeof tree === 'string' && tree.length];
}
