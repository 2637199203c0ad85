// The addon's links to Node's driver, and the asks that are under way on them.

import type { Ask } from './asks.js';
import type { Link, Respond } from './link.js';

/** By the call that connected. The addon says when it has no more use for one. */
export const links = new Map<number, Link>();

interface Serving {
  link: number;
  controller: AbortController;
  answer: Respond;
}

const underWay = new Map<number, Serving>();

export function serve(id: number, link: number, ask: Ask, tell: (json: string) => void): void {
  const serving: Serving = {
    link,
    controller: new AbortController(),
    answer: (outcome) => tell(JSON.stringify(outcome)),
  };
  underWay.set(id, serving);
  void links
    .get(link)
    ?.serve(ask, serving.controller.signal, serving.answer)
    .finally(() => underWay.delete(id));
}

export function cancel(id: number): void {
  underWay.get(id)?.controller.abort();
  underWay.delete(id);
}

export function checkSockets(link: number, patience: number): void {
  const earlier = [...underWay].filter(([, serving]) => serving.link === link);
  links.get(link)?.check(patience, () => {
    for (const [id, { answer }] of earlier) {
      answer({ Err: { unconfirmed: 'the connections were dead' } });
      cancel(id);
    }
  });
}

export function unlink(link: number): void {
  void links.get(link)?.close();
  links.delete(link);
}
