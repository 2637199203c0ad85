// Just enough of an npm registry and of a cargo registry to rehearse a release, on the loopback interface.

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

/**
 * `published` has the names in the order that they came. An upload of the name in `refuses` fails, and so
 * does every request while `isDown`.
 */
async function start(t, answer) {
  const registry = { published: [], refuses: undefined, isDown: false };
  const server = createServer(async (request, response) => {
    const [path, upload] = [decodeURIComponent(request.url), await buffer(request)];
    const [status, body = {}] = registry.isDown ? [503] : answer(registry, request.method, path, upload);
    response.writeHead(status).end(body.constructor === Object ? JSON.stringify(body) : body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());
  return Object.assign(registry, { url: `http://127.0.0.1:${server.address().port}/` });
}

function accepts(registry, name) {
  if (name === registry.refuses || registry.published.includes(name)) return false;
  registry.published.push(name);
  return true;
}

export function npmRegistry(t) {
  const stored = new Map();
  return start(t, (registry, method, path, upload) => {
    if (method !== 'PUT') return stored.has(path) ? [200, stored.get(path)] : [404];
    const { _attachments, ...document } = JSON.parse(upload);
    if (!accepts(registry, document.name)) return [403];
    const [[{ dist }], [{ data }]] = [Object.values(document.versions), Object.values(_attachments)];
    stored.set(path, document).set(new URL(dist.tarball).pathname, Buffer.from(data, 'base64'));
    return [200];
  });
}

export function cargoRegistry(t) {
  const stored = new Map();
  return start(t, (registry, method, path, upload) => {
    if (path === '/config.json')
      return [200, { dl: `${registry.url}crates`, api: registry.url.slice(0, -1) }];
    if (method !== 'PUT') return stored.has(path) ? [200, stored.get(path)] : [404];
    // An upload is the metadata and then the archive, each after its length.
    const end = 4 + upload.readUInt32LE();
    const [{ name, vers, deps }, archive] = [JSON.parse(upload.subarray(4, end)), upload.subarray(end + 4)];
    if (!accepts(registry, name)) return [403];
    stored.set(`/crates/${name}/${vers}/download`, archive);
    stored.set(`/${name.slice(0, 2)}/${name.slice(2, 4)}/${name}`, {
      name,
      vers,
      deps: deps.map(({ version_req, ...dependency }) => ({ ...dependency, req: version_req })),
      features: {},
      cksum: createHash('sha256').update(archive).digest('hex'),
    });
    return [200];
  });
}
