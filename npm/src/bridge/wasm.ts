// The WebAssembly module, made to look like the native addon.

import { MessageChannel } from 'node:worker_threads';
import type { Port } from '../../binding.js';
import { messageOf } from '../common/thrown.js';
import type { Addon } from './native.js';
import { hooks } from './wasm-host.js';

/** See crates/mongo-locked-node/src/wasm.rs. */
interface Module {
  Port: new () => Omit<Port, 'open' | 'close' | 'keepAlive'> & { open(): void; close(): void };
  runReadyTasks(): number | undefined;
}

export function loadWasm(): Addon {
  const module = requireModule();
  hooks.runReadyTasks = module.runReadyTasks;

  // Replies come through the event loop, as the addon's do. A loop of calls on `memory://` would otherwise starve it.
  class WasmPort extends module.Port {
    #channel: MessageChannel | undefined;

    override open(wake?: () => void): void {
      const channel = new MessageChannel();
      channel.port1.on('message', () => wake?.()).unref();
      hooks.wake = () => channel.port2.postMessage(null);
      this.#channel = channel;
      super.open();
    }

    override close(): void {
      super.close();
      this.#channel?.port1.close();
    }

    keepAlive(alive: boolean): void {
      this.#channel?.port1[alive ? 'ref' : 'unref']();
    }
  }
  return { Port: WasmPort };
}

function requireModule(): Module {
  try {
    return require('./wasm-module.js');
  } catch (cause) {
    const [reason] = messageOf(cause).split('\n');
    const problem = 'mongo-locked cannot load its WebAssembly build, which an install from git lacks';
    throw new Error(`${problem}: ${reason}`, { cause });
  }
}
