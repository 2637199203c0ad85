// TLS that is not as the URI expects fails with a message that leads with the cause.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { connect } from 'mongo-locked';
import { standalone, way } from '../../rig/index.mjs';
import { PATIENT } from './support.mjs';

const [plain, secure] = await Promise.all([standalone(), standalone({ tls: true })]);
after(() => Promise.all([plain.stop(), secure.stop()]));

// Under this timeout, a client that kept trying would hang the test.
const ENDLESS = { timeout: '1 day' };

const RUSTLS_ONLY = { skip: way !== 'native' && "Node's TLS accepts these certificates" };

describe('TLS', { concurrency: 3, timeout: 120_000 }, () => {
  test('tls=false wins over the other TLS options', async () => {
    const query =
      'tlsCAFile=/nowhere&tls=false&tlsAllowInvalidCertificates=true&tlsAllowInvalidHostnames=true';
    const locks = await connect(plain.uri(undefined, query), PATIENT);
    assert.equal(await locks.getLockStatus('x'), 'available');
    await locks.close();
  });

  for (const option of ['tlsInsecure', 'tlsAllowInvalidCertificates']) {
    test(`${option}=false is refused as ambiguous, unless another option says whether to use TLS`, async () => {
      await assert.rejects(connect(plain.uri(undefined, { [option]: false }), { timeout: '5s' }), {
        code: 'INVALID_ARGUMENT',
        message: new RegExp(`${option}=false is ambiguous.*tls=true.*tls=false`),
      });
      for (const uri of [
        plain.uri(undefined, { [option]: false, tls: false }),
        secure.uri(undefined, { [option]: false }),
        secure.uri(undefined, { [option]: false, tls: undefined }),
      ]) {
        await (await connect(uri, PATIENT)).close();
      }
    });

    test(`${option}=true turns TLS on, and a failed handshake says so`, () =>
      assert.rejects(connect(plain.uri(undefined, { [option]: true }), { timeout: '5s' }), {
        code: 'UNAVAILABLE',
        message: new RegExp(`option ${option} turned TLS on.*tls=false`),
      }));
  }

  for (const [flaw, advice] of Object.entries({
    selfSigned: /is a CA's.*CA:FALSE/,
    version1: /is of version 1.*subjectAltName/,
    nameless: /is not valid for that host.*subjectAltName/,
  })) {
    test(`a server's certificate that is ${flaw} is refused at once`, RUSTLS_ONLY, async (t) => {
      const server = await standalone({ tls: { flaw } });
      t.after(() => server.stop());
      await assert.rejects(connect(server.uri(), ENDLESS), {
        code: 'UNAVAILABLE',
        message: new RegExp(`^the TLS certificate of ${server.hosts[0]} ${advice.source}`),
      });
    });
  }

  test('a certificate from an unknown issuer is refused at once', () =>
    assert.rejects(connect(secure.uri(undefined, { tlsCAFile: undefined }), ENDLESS), {
      message: /^the TLS certificate of .* tlsCAFile/,
    }));

  for (const [option, file, message] of [
    ['tlsCertificateKeyFile', () => '/nowhere.pem', /^tlsCertificateKeyFile "\/nowhere.pem" cannot be read/],
    ['tlsCAFile', () => '/nowhere.pem', /^tlsCAFile "\/nowhere.pem" cannot be read/],
    [
      'tlsCertificateKeyFile',
      () => secure.tls.caFile,
      /^tlsCertificateKeyFile ".*" cannot be used.*private key/,
    ],
  ]) {
    test(`a bad file is named: ${message.source}`, () =>
      assert.rejects(connect(secure.uri(undefined, { [option]: file() }), ENDLESS), {
        code: 'INVALID_ARGUMENT',
        message: way === 'native' ? message : /nowhere.pem|DECODER|PEM/,
      }));
  }
});
