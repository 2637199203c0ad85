// Which document a filter is about, apart from the state that it wants that document to be in.

import { asSent, type Fields, type Index, isObject } from './basics.js';
import { type Condition, conditionsOf, implies, pinnedBy } from './filter.js';

const ID_INDEX = '_id_';
/** What a collation has unless it says otherwise, of the settings that decide which texts are equal. */
const COLLATION_DEFAULTS = {
  strength: 3,
  caseLevel: false,
  numericOrdering: false,
  alternate: 'non-ignorable',
};

export interface Identity {
  /** Matches the one document, in whatever state it is. */
  document: Fields;
  /** Matches it even after a change of state has taken it out of a partial index. */
  key: Fields;
  /** Whether the filter asks for more than `document` does. */
  hasState: boolean;
}

/** A filter, as a way to pick out one document. */
export class Selector {
  readonly #conditions: Condition[];
  readonly #pinned: Map<string, unknown>;
  readonly #collation: Fields | undefined;

  constructor(filter: Fields, collation: Fields | undefined) {
    this.#conditions = conditionsOf(filter);
    // An array also matches any document that has it as an element.
    this.#pinned = new Map([...pinnedBy(this.#conditions)].filter(([, value]) => !Array.isArray(value)));
    this.#collation = collation;
  }

  get needsIndexes(): boolean {
    return this.#pinned.size > 0 && !this.#pinned.has('_id');
  }

  /** One for `_id`, or else one for each unique index that serves. Each may pick out another document, or none. */
  identities(indexes: Index[]): Identity[] {
    if (this.#pinned.has('_id')) return [this.#identity(['_id'], [])];
    return this.#candidates(indexes)
      .filter((index) => !this.#objection(index, indexes))
      .map(({ key, partialFilterExpression = {} }) =>
        this.#identity(Object.keys(key), conditionsOf(partialFilterExpression)),
      );
  }

  /** What to do about a filter that has no identity. */
  advice(indexes: Index[]): string {
    const rule = 'filter must pick out one document, by _id or by the fields of a unique index';
    if (this.#pinned.size === 0)
      return `${rule}: give each one value, which is not undefined, a pattern or an array`;
    const objections = this.#candidates(indexes).map(
      (index) => ` The index ${JSON.stringify(index.name)} ${this.#objection(index, indexes)}.`,
    );
    const key = [...this.#pinned.keys()].map((field) => `${JSON.stringify(field)}: 1`).join(', ');
    const index = `createIndex({ ${key} }, { unique: true })`;
    return `${rule}.${objections.join('')} Add _id to the filter, or run ${index} without any field that changes, such as a state`;
  }

  #candidates(indexes: Index[]): Index[] {
    return indexes.filter(
      ({ unique, key }) => unique && Object.keys(key).every((field) => this.#pinned.has(field)),
    );
  }

  /** Why several documents could match, though the filter has a value for each field of this unique index. */
  #objection(
    { key, sparse, collation, partialFilterExpression = {} }: Index,
    indexes: Index[],
  ): string | undefined {
    const values = Object.keys(key).map((field) => asSent(this.#pinned.get(field)));
    if (sparse && values.every((value) => value === null))
      return 'is sparse, so it does not make null unique';
    // The index of `_id` always has the collection's own collation.
    const used = this.#collation ?? indexes.find(({ name }) => name === ID_INDEX)?.collation;
    const hasText = values.some((value) => typeof value === 'string' || isObject(value));
    if (hasText && !isSameCollation(used, collation)) return 'has another collation than the query';
    if (conditionsOf(partialFilterExpression).every((wanted) => implies(this.#conditions, wanted)))
      return undefined;
    return 'is partial, so the filter must repeat its partialFilterExpression';
  }

  #identity(fields: string[], covered: Condition[]): Identity {
    const equalities = fields.map((field): Condition => [field, { $eq: this.#pinned.get(field) }]);
    const filter = (conditions: Condition[]) => ({
      ...Object.fromEntries(equalities),
      ...(conditions.length > 0 && {
        $and: conditions.map(([field, condition]) => ({ [field]: condition })),
      }),
    });
    return {
      document: filter(covered),
      // The server can use a partial index only for a query that repeats its conditions.
      key: filter(covered.filter(([field]) => fields.includes(field))),
      hasState: this.#conditions.length > fields.length,
    };
  }
}

/** An index lists all the settings of its collation, and a query may give only some. */
function isSameCollation(
  query: Fields = { locale: 'simple' },
  index: Fields = { locale: 'simple' },
): boolean {
  if (query.locale === 'simple') return index.locale === 'simple';
  return Object.entries({ ...COLLATION_DEFAULTS, ...query }).every(
    ([setting, value]) => index[setting] === value,
  );
}
