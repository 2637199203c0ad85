// Unpacks MongoDB's own build: `node download-mongod.mjs VERSION DIRECTORY`.
// A program of its own, because the downloader prints its progress on stdout.

import { rm } from 'node:fs/promises';
import { runInstaller } from './run-installer.mjs';
import { ensureTools } from './tools.mjs';

/**
 * The download site knows only exact releases.
 *
 * @type {Record<string, string>}
 */
const RELEASES = { '5.0': '5.0.3', '7.0': '7.0.34', '8.0': '8.0.23', 8.3: '8.3.7' };

const [version, directory] = process.argv.slice(2);

try {
  await ensureTools();
  const { MongoBinaryDownload } = await import('mongodb-memory-server-core/lib/util/MongoBinaryDownload.js');
  const download = new MongoBinaryDownload({
    version: RELEASES[version] ?? version,
    downloadDir: directory,
    checkMD5: true,
  });
  const archive = await download.startDownload();
  // The downloader's own extraction would leave out mongos.
  await runInstaller('tar', ['-xf', archive, '-C', directory, '--strip-components=1']);
  await rm(archive);
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
}
