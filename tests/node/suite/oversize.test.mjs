// Text that is far too long is refused before it is sent, in a message that is short.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { inspect } from 'node:util';
import { connect } from 'mongo-locked';
import { standalone } from '../../rig/index.mjs';
import { failureOf, PATIENT } from './support.mjs';

const server = await standalone();
const uri = server.uri('app');
const locks = await connect(uri, PATIENT);
after(async () => {
  await locks.close();
  await server.stop();
});

const body = () => {};
const withOption = (option) => connect(`mongodb://${server.hosts[0]}/app?${option}`, { timeout: '1s' });

const places = {
  name: (text) => locks.withLock(['x', text], body),
  'name to inspect': (text) => locks.inspect(text),
  prefix: (text) => locks.list({ prefix: text }).next(),
  'option key': (text) => locks.acquire('x', { [text]: 1 }),
  ttl: (text) => locks.acquire('x', { ttl: text }),
  wait: (text) => locks.acquire('x', { wait: text }),
  'duration with a capital M': (text) => locks.acquire('x', { maxHold: `${'1'.repeat(text.length)}M` }),
  every: (text) => locks.once('x', { every: text }, body),
  reentrant: (text) => locks.acquire('x', { reentrant: text }),
  holder: (text) => locks.acquire('x', { holder: text }),
  expireAt: (text) => locks.acquireLock('x', `1${text}`, 1),
  'expireAt in digits': (text) => locks.acquireLock('x', '1'.repeat(text.length), 1),
  processId: (text) => locks.releaseLock('x', text),
  note: (text) => locks.revoke('x', { token: 1, note: text }),
  database: (text) => connect(uri, { database: text }),
  collection: (text) => connect(uri, { collection: text }),
  timeout: (text) => connect(uri, { timeout: text }),
  URI: (text) => connect(text),
  "URI's port": (text) => connect(`mongodb://127.0.0.1:${text}`),
  "URI's socket": (text) => connect(`mongodb://%2F${text}.sock`, { timeout: '1s' }),
  "URI's database": (text) => connect(`mongodb://${server.hosts[0]}/${text}`),
  "URI's option key": (text) => withOption(`${text}=1`),
  ...Object.fromEntries(
    ['appName', 'replicaSet', 'authMechanism', 'authMechanismProperties', 'tls', 'tlsCAFile'].map((key) => [
      `URI's ${key}`,
      (text) => withOption(`${key}=${text}`),
    ]),
  ),
};

for (const [place, call] of Object.entries(places)) {
  test(`an oversize ${place} is refused in few words`, async (t) => {
    const { mock } = t.mock.method(process, 'emitWarning', () => {});
    for (const length of [10_000, 10_000_000]) {
      const error = await failureOf(call('x'.repeat(length)));
      const said = inspect([error.message, { ...error }, mock.calls.map((call) => call.arguments)]);
      assert.equal(error.code, 'INVALID_ARGUMENT', said.slice(0, 300));
      assert.ok(said.length < 1000, `${said.length} characters: ${said.slice(0, 300)}`);
    }
  });
}

test('the longest prefix finds the longest name, and one more byte is refused', async () => {
  const name = 'é'.repeat(256);
  await locks.withLock(name, async () => {
    assert.equal((await locks.list({ prefix: name }).next()).value.name, name);
    assert.equal((await failureOf(locks.list({ prefix: `${name}x` }).next())).code, 'INVALID_ARGUMENT');
  });
});

test('the longest appName that the server takes connects, and one more byte is refused', async () => {
  await (await connect(server.uri('app', { appName: 'é'.repeat(64) }), PATIENT)).close();
  assert.equal((await failureOf(withOption(`appName=${'x'.repeat(129)}`))).code, 'INVALID_ARGUMENT');
});

test('a call takes 1,000 names, and more are refused before any is read', async (t) => {
  const inMemory = await connect('memory://');
  t.after(() => inMemory.close());
  const names = Array.from({ length: 1000 }, (_, index) => `name ${index}`);
  assert.equal(await inMemory.withLock(names, (leases) => leases.length), 1000);
  for (const tooMany of [[...names, 'one more'], Array(1_000_000)]) {
    await assert.rejects(inMemory.withLock(tooMany, body), {
      code: 'INVALID_ARGUMENT',
      message: /at most 1000/,
    });
  }
});
