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
  recall(): Array<number>
  sharedValue(call: number): string
  answer(ask: number, answer: string): void
  discard(id: number): void
  abandon(grant: number): boolean
  isHeld(grant: number, index: number): boolean
  holdsWithOthers(grant: number, index: number): boolean
  ending(grant: number, index: number): string | null
  controlTestStore(control: string): string
}

/** What is wrong with the arguments of a call, if anything is. */
export declare function check(call: string): string | null

/** How long a duration in text is, if it is one. */
export declare function millisecondsIn(text: string): number | null

/** The `mongo-locked` command. It blocks, and returns the exit code. */
export declare function runCommandLine(args: Array<string>): number

/** An error's message as a history would keep it: with its secrets masked, and cut short. */
export declare function summaryOf(message: string): string
