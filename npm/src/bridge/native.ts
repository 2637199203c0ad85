import { createRequire } from 'node:module';

/** The addon's exports, as @napi-rs/cli declares them. */
export type Native = typeof import('../../binding.js');

/** The part of them that the WebAssembly build has too. */
export type Addon = Omit<Native, 'runCommandLine'>;

// Our package.json maps this name to the generated loader. In a bundle a relative path could find a file of
// the application's, whereas this finds nothing.
const LOADER = '#mongo-locked-binding';

let loaded: Native | undefined;

/** Loads the addon for this platform, or throws an error that says why not and what to do. */
export function loadNative(): Native {
  loaded ??= load();
  return loaded;
}

function load(): Native {
  const runLoader = findLoader();
  const platform = `${process.platform}-${process.arch}`;
  let addon: Native;
  try {
    addon = runLoader();
  } catch (cause) {
    const reason = reasonOtherThanAbsence(cause);
    const problem = reason
      ? `mongo-locked cannot load its native addon on ${platform}: ${reason}`
      : `mongo-locked has no native addon installed for ${platform}.`;
    const advice =
      'Run `npm install --include=optional` on this machine, or install Rust and then mongo-locked from git.';
    throw new Error(`${problem}\n${advice}`, { cause });
  }
  // Every napi-rs loader obeys this variable, even if it was set for another package.
  if (process.env.NAPI_RS_NATIVE_LIBRARY_PATH && typeof addon.runCommandLine !== 'function') {
    throw new Error('NAPI_RS_NATIVE_LIBRARY_PATH names a file that is not the native addon of mongo-locked.');
  }
  return addon;
}

function findLoader(): () => Native {
  try {
    // A bundler that recognised `require` or `createRequire` would follow it to the binary and fail there.
    // The call through `Reflect` hides it from them.
    const requireFromHere: NodeJS.Require = Reflect.apply(createRequire, undefined, [__filename]);
    const path = requireFromHere.resolve(LOADER);
    return () => requireFromHere(path);
  } catch (cause) {
    throw new Error(
      'mongo-locked is in a bundle, which cannot hold its native addon.\n' +
        'To use the addon, mark mongo-locked as external in the bundler.',
      { cause },
    );
  }
}

/**
 * The loader chains an error for each place that it tried, with the first innermost. Most only say that
 * nothing is there. Any other, such as a C library that is too old, is the one that the user needs.
 */
function reasonOtherThanAbsence(error: unknown): string | undefined {
  const messages: string[] = [];
  for (let link = error as Error | undefined; link; link = link.cause as Error | undefined) {
    messages.unshift(String(link.message).replace(/\n.*/s, ''));
  }
  return messages.find((message) => !/^Cannot find (module|package|native binding)/.test(message));
}
