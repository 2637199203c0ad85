#!/usr/bin/env node
// This must not touch process.stdin or process.stdout: Node would make their pipes non-blocking, for the child too.

import { loadNative } from './addon.js';

process.exit(loadNative().runCommandLine(['mongo-locked', ...process.argv.slice(2)]));
