import { createHash } from 'node:crypto';

/** One of a seed's streams of choices. Each loop has its own, so its choices do not depend on timing. */
export class Random {
  #prefix;
  #drawn = 0;

  constructor(seed, stream) {
    this.#prefix = `${seed}/${stream}/`;
  }

  /** An integer from `min` to `max`. */
  between(min, max) {
    const digest = createHash('sha256')
      .update(`${this.#prefix}${this.#drawn++}`)
      .digest();
    return min + (digest.readUInt32LE() % (max - min + 1));
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  /** Deals the items for ever, all of them before any comes again, so that a short run meets each. */
  *deal(items) {
    while (items.length > 0) {
      const deck = [...items];
      while (deck.length > 0) yield deck.splice(this.between(0, deck.length - 1), 1)[0];
    }
  }
}
