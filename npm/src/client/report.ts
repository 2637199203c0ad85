// The message for an error of a schedule, an election or a spread that has no `onError`.

import { callSync } from '../bridge/calls.js';
import { describe } from '../common/thrown.js';
import type { ErrorContext } from '../common/types.js';

/** @param subject Such as `the schedule "report"`. */
export function reportOf(subject: string, error: unknown, { tick, attempt, final }: ErrorContext): string {
  const run = `${attempt ? ` in attempt ${attempt}` : ''}${tick ? ` at the tick ${tick.toISOString()}` : ''}`;
  const outlook = final ? ', which will not be tried again' : '';
  return `${subject} had an error${run}${outlook}: ${callSync('summary', describe(error))}`;
}
