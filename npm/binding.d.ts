// Generated from crates/mongo-locked-node by `npm run binding`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated

type Id = number
type Wake = () => void

export declare class Port {
  constructor()
  /** Until `close`, `wake` is called when there is something to `receive`. */
  open(wake: Wake): void
  close(): void
  /** Starts a call. The engine has one thread, so calls reach the core in this order. */
  send(id: Id, call: string, observed: boolean): void
  /** The replies and events so far. */
  receive(): string
  discard(id: Id): void
  abandon(grant: Id): boolean
  isHeld(grant: Id, index: number): boolean
  holdsWithOthers(grant: Id, index: number): boolean
  ending(grant: Id, index: number): string | null
  keepAlive(alive: boolean): void
}

/** What is wrong with the arguments of a call, if anything is. */
export declare function check(call: string): string | null

/** A warning about a duration in text, if there is one. */
export declare function doubtAboutDuration(text: string): string | null

/** The `mongo-locked` command. It blocks, and returns the exit code. */
export declare function runCommandLine(args: Array<string>): number
