// Which updates a fence accepts, and how the stamp gets into one.

import type { Lease } from '../common/types.js';
import { asSent, type Fields, isObject, misuse, STAMPS } from './basics.js';

const STAGES_THAT_KEEP_STAMPS = ['$set', '$addFields', '$unset'];

type Update = Fields | Fields[];

/** Refuses an update that could drop or change a stamp, whether this lock's or another's. */
export function checkUpdate(lease: Lease, update: unknown): asserts update is Update {
  if (!isPipeline(update) && !isOperators(update)) {
    throw misuse(
      lease,
      'update must be operators such as $set, or a pipeline of $set, $addFields and $unset',
    );
  }
  const paths = [update].flat().flatMap(Object.entries).flatMap(pathsOf);
  if (paths.some((path) => typeof path === 'string' && path.split('.')[0] === STAMPS)) {
    throw misuse(lease, `update must leave ${STAMPS} alone, since the stamps of every lock are kept there`);
  }
}

export function withStamp(update: Update, stamp: Fields): Update {
  if (Array.isArray(update)) return [...update, { $set: stamp }];
  return { ...update, $set: { ...(update.$set as Fields), ...stamp } };
}

function isPipeline(update: unknown): update is Fields[] {
  const keepsStamps = (stage: unknown) =>
    isObject(stage) && Object.keys(stage).every((key) => STAGES_THAT_KEEP_STAMPS.includes(key));
  return Array.isArray(update) && update.every(keepsStamps);
}

function isOperators(update: unknown): update is Fields {
  if (!isObject(update)) return false;
  const [operators, { $set = {} }] = [Object.keys(update), update];
  return operators.length > 0 && operators.every((key) => key.startsWith('$')) && isObject($set);
}

/** The paths that an operator or a stage writes to. */
function pathsOf([operator, argument]: [string, unknown]): unknown[] {
  const sent = asSent(argument);
  // The stage `$unset` takes a path, or a list of them.
  if (typeof sent === 'string' || Array.isArray(sent)) return [sent].flat();
  return operator === '$rename' ? Object.entries(Object(sent)).flat() : Object.keys(Object(sent));
}
