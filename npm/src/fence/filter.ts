// What a filter says about the documents that it matches, as far as that can be told without the server.

import { isDeepStrictEqual } from 'node:util';
import { isRegExp } from 'node:util/types';
import { asSent, type Fields, isObject } from './basics.js';

export type Condition = [field: string, condition: unknown];

/** Whether one value, which is not an array, passes an operator with this argument. */
const OPERATORS: Record<string, (value: unknown, argument: unknown) => boolean> = {
  $eq: isDeepStrictEqual,
  $in: (value, values) => Array.isArray(values) && values.some((other) => isDeepStrictEqual(value, other)),
  $exists: (value, wanted) => value !== null && Boolean(wanted),
  $type: (value, types) => [types].flat().includes(typeOf(value)),
  $gt: (value, bound) => compare(value, bound) > 0,
  $gte: (value, bound) => compare(value, bound) >= 0,
  $lt: (value, bound) => compare(value, bound) < 0,
  $lte: (value, bound) => compare(value, bound) <= 0,
};

/** All that a document must satisfy, with `$and` opened up. */
export function conditionsOf(filter: Fields): Condition[] {
  return Object.entries(filter).flatMap(([name, condition]): Condition[] =>
    name === '$and' && Array.isArray(condition)
      ? condition.filter(isObject).flatMap(conditionsOf)
      : [[name, asSent(condition)]],
  );
}

/** The fields that may have only one value, each with that value. */
export function pinnedBy(conditions: Condition[]): Map<string, unknown> {
  const values = conditions.map(([field, condition]) => [field, onlyValueOf(condition)] as const);
  return new Map(values.filter(([field, value]) => !field.startsWith('$') && value !== undefined));
}

/** Whether `filter` allows only one value of `field`, which an upsert then takes from it. */
export function pins(filter: Fields, field: string): boolean {
  return pinnedBy(conditionsOf(filter)).has(field);
}

/** Whether whatever satisfies `conditions` is sure to satisfy one more. When in doubt, it is not. */
export function implies(conditions: Condition[], [field, wanted]: Condition): boolean {
  if (conditions.some((condition) => isDeepStrictEqual(condition, [field, wanted]))) return true;
  const value = pinnedBy(conditions).get(field);
  if (value === undefined || Array.isArray(value)) return false;
  const operators = Object.entries(operatorsOf(wanted) ?? { $eq: wanted });
  return operators.every(([operator, argument]) => OPERATORS[operator]?.(value, argument));
}

function onlyValueOf(condition: unknown): unknown {
  const operators = operatorsOf(condition);
  if (!operators) return literal(condition);
  if ('$eq' in operators) return literal(operators.$eq);
  return Array.isArray(operators.$in) && operators.$in.length === 1 ? literal(operators.$in[0]) : undefined;
}

function operatorsOf(condition: unknown): Fields | undefined {
  const hasOperator = Object.keys(Object(condition)).some((key) => key.startsWith('$'));
  return hasOperator ? (condition as Fields) : undefined;
}

/** A pattern matches many values, and the driver leaves out a function or a symbol, and with it the condition. */
function literal(value: unknown): unknown {
  const isPattern = isRegExp(value) || Object(value)._bsontype === 'BSONRegExp';
  return isPattern || typeof value === 'function' || typeof value === 'symbol' ? undefined : value;
}

/** MongoDB's name for the type of a value, among those that keys commonly have. */
function typeOf(value: unknown): string | undefined {
  if (typeof value === 'string' || typeof value === 'number') return typeof value;
  return Object(value)._bsontype === 'ObjectId' ? 'objectId' : undefined;
}

/** Only numbers are compared, since the order of text depends on a collation. */
function compare(value: unknown, bound: unknown): number {
  return typeof value === 'number' && typeof bound === 'number' ? value - bound : NaN;
}
