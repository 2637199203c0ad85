import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { temporaryDirectory } from './cleanup.mjs';

const FINDER = new URL('../../scripts/mongod.mjs', import.meta.url);

const WORKING_CONDA = `
  echo "$@" >> "$HOME/calls"
  echo 'progress from conda'
  for prefix; do :; done
  mkdir -p "$prefix/bin" && cp "$0" "$prefix/bin/mongod"
`;

function writeProgram(path, script = '') {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, `#!/bin/sh\n${script}`, { mode: 0o755 });
  return path;
}

/** A home with no MongoDB and no conda, whose only download site is an empty mirror on loopback. */
async function bareMachine(t) {
  const home = temporaryDirectory();
  const bin = join(home, 'bin');
  mkdirSync(bin);
  for (const tool of ['cp', 'gzip', 'mkdir', 'tar']) {
    symlinkSync(
      execFileSync('sh', ['-c', `command -v ${tool}`], { encoding: 'utf8' }).trim(),
      join(bin, tool),
    );
  }

  const mirror = { requests: [] };
  const server = createServer(({ url }, response) => {
    mirror.requests.push(url);
    const body = url.endsWith('.md5') ? mirror.checksum : mirror.archive;
    response.writeHead(body ? 200 : 404, { 'content-length': body?.length ?? 0 }).end(body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());

  const env = {
    HOME: home,
    PATH: bin,
    TMPDIR: home,
    MONGOMS_DOWNLOAD_MIRROR: `http://127.0.0.1:${server.address().port}`,
    MONGOMS_USE_HTTP: '1',
    MONGOMS_DISTRO: 'ubuntu-22.04',
  };
  return {
    home,
    mirror,
    cache: join(home, '.cache/mongo-locked'),
    install: (name, script) => writeProgram(join(bin, name), script),
    async find(extra, finder = 'findMongod') {
      const script = `import('${FINDER}').then((finders) => finders.${finder}()).then(console.log)`;
      const { stdout } = await promisify(execFile)(process.execPath, ['--eval', script], {
        env: { ...env, ...extra },
      });
      return stdout.trim();
    },
  };
}

function publish(mirror) {
  const directory = temporaryDirectory();
  for (const name of ['mongod', 'mongos']) writeProgram(join(directory, 'mongodb-release/bin', name));
  mirror.archive = execFileSync('tar', ['-czf', '-', '-C', directory, 'mongodb-release']);
  mirror.checksum = `${createHash('md5').update(mirror.archive).digest('hex')}  archive.tgz`;
}

test('MONGOD_BIN comes before PATH, and PATH before conda', async (t) => {
  const { home, install, find } = await bareMachine(t);
  install('micromamba', WORKING_CONDA);
  const onPath = install('mongod');
  const given = writeProgram(join(home, 'elsewhere/mongod'));
  assert.equal(await find({ MONGOD_BIN: given }), given);
  assert.equal(await find(), onPath);
});

test('a bad setting or a missing mongos is named', async (t) => {
  const { home, install, find } = await bareMachine(t);
  install('mongod');
  await assert.rejects(find({ MONGOD_BIN: home }), /MONGOD_BIN is .* not an executable file/);
  await assert.rejects(find({ MONGO_LOCKED_TEST_VERSION: 'latest' }), /not a version/);
  await assert.rejects(find({}, 'findMongos'), /no mongos beside/);
});

test('a chosen version skips PATH, and is cached under XDG_CACHE_HOME', async (t) => {
  const { home, install, find } = await bareMachine(t);
  install('mongod');
  install('conda', WORKING_CONDA);
  const found = await find({ MONGO_LOCKED_TEST_VERSION: '5.0', XDG_CACHE_HOME: join(home, 'xdg') });
  assert.equal(found, join(home, 'xdg/mongo-locked/mongodb-5.0/bin/mongod'));
  assert.match(
    readFileSync(join(home, 'calls'), 'utf8'),
    /--override-channels --channel conda-forge mongodb=5\.0/,
  );
});

test('concurrent callers share one install, and keep stdout clean', async (t) => {
  const { home, cache, install, find } = await bareMachine(t);
  install('micromamba', WORKING_CONDA);
  const found = await Promise.all([find(), find(), find(), find()]);
  assert.deepEqual(new Set(found), new Set([join(cache, 'mongodb-8.0/bin/mongod')]));
  assert.equal(readFileSync(join(home, 'calls'), 'utf8').trim().split('\n').length, 1);
});

test('an interrupted install is neither used nor in the way', async (t) => {
  const { cache, install, find } = await bareMachine(t);
  install('micromamba', `${WORKING_CONDA} kill -KILL $PPID`);
  await assert.rejects(find(), { signal: 'SIGKILL' });
  assert.ok(!existsSync(join(cache, 'mongodb-8.0')));
  install('micromamba', WORKING_CONDA);
  await find();
  assert.deepEqual(readdirSync(cache), ['mongodb-8.0']);
});

test('when conda fails, the download brings mongod and mongos, once', async (t) => {
  const { cache, mirror, install, find } = await bareMachine(t);
  install('mamba', 'exit 1');
  publish(mirror);
  assert.equal(await find(), join(cache, 'mongodb-8.0/bin/mongod'));
  assert.equal(await find({}, 'findMongos'), join(cache, 'mongodb-8.0/bin/mongos'));
  assert.equal(mirror.requests.filter((url) => /8\.0\.\d+\.tgz$/.test(url)).length, 1);
});

test('a damaged download is refused', async (t) => {
  const { cache, mirror, find } = await bareMachine(t);
  publish(mirror);
  mirror.checksum = `${'0'.repeat(32)}  archive.tgz`;
  await assert.rejects(find(), /MD5/i);
  assert.deepEqual(readdirSync(cache), []);
});

test('with no source left, the error says what to install', async (t) => {
  const { find } = await bareMachine(t);
  await assert.rejects(find(), /Could not get MongoDB 8\.0.*MONGOD_BIN, or install micromamba/s);
});
