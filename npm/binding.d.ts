// Generated from crates/mongo-locked-node by `npm run binding`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated

export declare class Port {
  constructor()
  /** Until `close`, `wake` is called when there is something to `receive`. */
  open(wake: () => void): void
  close(): void
  keepAlive(alive: boolean): void
  send(id: number, call: string, observed: boolean): void
  receive(): string
  sharedValue(call: number): string
  answer(ask: number, answer: string): void
  discard(id: number): void
  isHeld(section: number, index: number): boolean
  stopReason(section: number, index: number): string | null
  callSync(call: string): string
}

/** The `mongo-locked` command. It blocks, and returns the exit code. */
export declare function runCommandLine(args: Array<string>): number
