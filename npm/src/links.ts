// The addon's links to Node's driver, and the asks that are under way on them.

import type { Link } from './driver.js';
import type { Ask, Id } from './protocol.js';

/** By the call that connected. The addon says when it has no more use for one. */
export const links = new Map<Id, Link>();

const underWay = new Map<Id, AbortController>();

export function serve(id: Id, link: Id, ask: Ask, answer: (json: string) => void): void {
  const controller = new AbortController();
  underWay.set(id, controller);
  void links
    .get(link)
    ?.serve(ask, controller.signal, (outcome) => answer(JSON.stringify(outcome)))
    .finally(() => underWay.delete(id));
}

export function cancel(id: Id): void {
  underWay.get(id)?.abort();
  underWay.delete(id);
}

export function unlink(link: Id): void {
  void links.get(link)?.close();
  links.delete(link);
}
