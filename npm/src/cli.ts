#!/usr/bin/env node
// This must not touch process.stdin or process.stdout: Node would make their pipes non-blocking, for the child too.

import { loadNative, type Native } from './bridge/native.js';

/** As in crates/mongo-locked-cli/src/exit.rs. It tells a script that trying again will not help. */
const NOT_CONFIGURED = 78;

function loadOrExit(): Native {
  try {
    return loadNative();
  } catch (error) {
    console.error(`The mongo-locked command has no WebAssembly form.\n${(error as Error).message}`);
    process.exit(NOT_CONFIGURED);
  }
}

process.exit(loadOrExit().runCommandLine(['mongo-locked', ...process.argv.slice(2)]));
