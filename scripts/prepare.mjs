// npm's `prepare`: makes a release build for `npm pack` and for an install from git.

import { realpathSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from './build.mjs';

const { npm_command: command, npm_config_local_prefix: project, npm_config_global: isGlobal } = process.env;
const root = realpathSync(fileURLToPath(new URL('..', import.meta.url)));

// npm also runs this after installing the checkout's own dependencies, which should not take minutes. An
// install from git does that too, and then runs this again on behalf of the user's project.
const installsOwnDependencies =
  (command === 'install' || command === 'ci') &&
  isGlobal !== 'true' &&
  project &&
  realpathSync(project) === root;

// A tarball may be installed on another platform or bundled, so it needs the WebAssembly fallback. An install
// from git builds the addon where it will run, and must not need a second toolchain. It packs the clone too,
// but under the name of the user's own command.
const wasm = command === 'pack' || command === 'publish';

if (!installsOwnDependencies) await build({ wasm });
