import { execFile } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { LOOPBACK } from './loopback.mjs';

const NEW_KEY = '-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -pkeyopt ec_param_enc:named_curve -nodes';

// Spelt out, because the system's openssl.cnf may mark every certificate as a CA, which rustls refuses.
const CONFIG = `
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[leaf]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = IP:${LOOPBACK}, DNS:localhost
[nameless]
extendedKeyUsage = serverAuth, clientAuth
[selfSigned]
basicConstraints = critical, CA:TRUE
subjectAltName = IP:${LOOPBACK}
`;

const BY_CA = '-CA ca.pem -CAkey ca.key -CAcreateserial';

/** How to sign a sound certificate, and those that OpenSSL accepts and rustls does not. */
const SIGNING = {
  none: `${BY_CA} -extfile tls.cnf -extensions leaf`,
  nameless: `${BY_CA} -extfile tls.cnf -extensions nameless`,
  selfSigned: '-signkey server.key -extfile tls.cnf -extensions selfSigned',
  version1: BY_CA,
};

/**
 * Makes a private CA, and under it a server's and a client's PEM file, each with its key. `flaw` is what
 * should be wrong with the server's.
 */
export async function makeCertificates(directory, { flaw = 'none' } = {}) {
  const at = (name) => join(directory, name);
  const openssl = (command) => promisify(execFile)('openssl', command.split(' '), { cwd: directory });

  async function issue(name, signing) {
    await openssl(
      `req -config tls.cnf ${NEW_KEY} -subj /O=${name}/CN=${name} -keyout ${name}.key -out ${name}.csr`,
    );
    await openssl(`x509 -req -sha256 -in ${name}.csr ${signing} -out ${name}.crt`);
    await writeFile(at(`${name}.pem`), [
      await readFile(at(`${name}.crt`)),
      await readFile(at(`${name}.key`)),
    ]);
    return at(`${name}.pem`);
  }

  await writeFile(at('tls.cnf'), CONFIG);
  await openssl(
    `req -x509 -config tls.cnf -extensions ca ${NEW_KEY} -subj /CN=test-ca -keyout ca.key -out ca.pem`,
  );
  return {
    caFile: at(flaw === 'selfSigned' ? 'server.crt' : 'ca.pem'),
    serverFile: await issue('server', SIGNING[flaw]),
    clientFile: await issue('client', SIGNING.none),
  };
}
