import { accessSync, constants, statSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { delimiter, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { cacheDirectory } from './cache.mjs';
import { exclusively } from './exclusively.mjs';
import { runInstaller } from './run-installer.mjs';

const DEFAULT_VERSION = '8.0';
const SUFFIX = process.platform === 'win32' ? '.exe' : '';

/** @typedef {{ name: string, installInto: (directory: string) => Promise<void> }} Source */

/**
 * The path of `mongod`: `MONGOD_BIN`, else the one on PATH, else a cached copy from conda-forge or MongoDB.
 * `MONGO_LOCKED_TEST_VERSION` picks the cached version, and skips PATH.
 *
 * @returns {Promise<string>}
 */
export async function findMongod() {
  const { MONGOD_BIN: given, MONGO_LOCKED_TEST_VERSION: version } = process.env;
  if (given) {
    if (!isProgram(given)) throw new Error(`MONGOD_BIN is ${given}, which is not an executable file`);
    return resolve(given);
  }
  if (!version) return onPath('mongod') ?? cached(DEFAULT_VERSION);
  if (!/^\d+\.\d+(\.\d+)?$/.test(version)) {
    throw new Error(
      `MONGO_LOCKED_TEST_VERSION is ${version}, which is not a version such as ${DEFAULT_VERSION}`,
    );
  }
  return cached(version);
}

/** The `mongos` beside `mongod`, since a cluster's versions must match. */
export async function findMongos() {
  const mongod = await findMongod();
  const mongos = join(dirname(mongod), `mongos${SUFFIX}`);
  if (isProgram(mongos)) return mongos;
  throw new Error(
    `There is no mongos beside ${mongod}. Install it, or set MONGOD_BIN to a mongod that has one.`,
  );
}

/** @param {string} version */
async function cached(version) {
  const prefix = cacheDirectory(`mongodb-${version}`);
  return mongodIn(prefix) ?? exclusively(prefix, async () => mongodIn(prefix) ?? install(version, prefix));
}

/**
 * @param {string} version
 * @param {string} prefix
 */
async function install(version, prefix) {
  const failures = [];
  for (const source of sources(version)) {
    console.error(`Installing MongoDB ${version} from ${source.name} into ${prefix}`);
    try {
      return await installAtomically(source, prefix);
    } catch (error) {
      failures.push(`  ${source.name}: ${error instanceof Error ? error.message : error}`);
    }
  }
  throw new Error(
    [
      `Could not get MongoDB ${version}.`,
      ...failures,
      'Install MongoDB Community Server and put mongod on PATH or its path in MONGOD_BIN, or install micromamba.',
    ].join('\n'),
  );
}

/**
 * @param {string} version
 * @returns {Source[]}
 */
function sources(version) {
  const downloader = fileURLToPath(new URL('download-mongod.mjs', import.meta.url));
  /** @type {Source} */
  const download = {
    name: "MongoDB's download site",
    installInto: async (directory) => {
      await mkdir(directory);
      await runInstaller(process.execPath, [downloader, version, directory]);
    },
  };

  const conda = onPath('micromamba') ?? onPath('mamba') ?? onPath('conda');
  if (!conda) return [download];
  const create = ['create', '--yes', '--override-channels', '--channel', 'conda-forge', `mongodb=${version}`];
  return [
    {
      name: 'conda-forge',
      installInto: (directory) => runInstaller(conda, [...create, '--prefix', directory]),
    },
    download,
  ];
}

/**
 * Only a finished install gets the final name, so an interrupted one is never mistaken for it. Moving a
 * conda prefix is safe here, since mongod finds its libraries relative to itself.
 *
 * @param {Source} source
 * @param {string} prefix
 */
async function installAtomically(source, prefix) {
  const attempts = `${prefix}.partial`;
  await remove(attempts);
  await mkdir(attempts, { recursive: true });
  try {
    // A fresh name, because the installer of a killed caller may still be writing to the last one.
    const staged = join(await mkdtemp(join(attempts, 'attempt-')), 'mongodb');
    await source.installInto(staged);
    const mongod = mongodIn(staged);
    if (!mongod) throw new Error('the package holds no mongod');
    await remove(prefix);
    await rename(staged, prefix);
    return prefix + mongod.slice(staged.length);
  } finally {
    await remove(attempts);
  }
}

/** @param {string} directory */
function remove(directory) {
  return rm(directory, { recursive: true, force: true, maxRetries: 3 });
}

/** @param {string} prefix */
function mongodIn(prefix) {
  // On Windows, conda keeps programs under Library.
  return programIn([join(prefix, 'bin'), join(prefix, 'Library', 'bin')], 'mongod');
}

/** @param {string} name */
function onPath(name) {
  return programIn((process.env.PATH ?? '').split(delimiter).filter(Boolean), name);
}

/**
 * @param {string[]} directories
 * @param {string} name
 */
function programIn(directories, name) {
  return directories.map((directory) => resolve(directory, name + SUFFIX)).find(isProgram);
}

/** @param {string} path */
function isProgram(path) {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
