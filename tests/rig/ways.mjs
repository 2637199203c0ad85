// The three ways in which the Node package can reach MongoDB, as the environments that choose them.

const preload = new URL('application-client.mjs', import.meta.url).href;

export const WAYS = {
  native: { MONGO_LOCKED_TEST_WAY: 'native', MONGO_LOCKED_RUNTIME: '', NODE_OPTIONS: '' },
  client: {
    MONGO_LOCKED_TEST_WAY: 'client',
    MONGO_LOCKED_RUNTIME: 'native',
    NODE_OPTIONS: `--import=${preload}`,
  },
  wasm: { MONGO_LOCKED_TEST_WAY: 'wasm', MONGO_LOCKED_RUNTIME: 'wasm', NODE_OPTIONS: '' },
};

/** The way of this process. */
export const way = process.env.MONGO_LOCKED_TEST_WAY ?? 'native';
