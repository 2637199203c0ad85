type Plain = string | number | boolean | null | readonly Plain[] | { readonly [key: string]: Plain };
type LeftOut = symbol | ((...args: never[]) => unknown);
type Refused = bigint | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown> | PromiseLike<unknown>;

/** A `T` as it is read back from JSON. What has a `toJSON`, such as a `Date` or an `ObjectId`, becomes what that returns. */
export type JsonForm<T> = unknown extends T ? T : Parsed<Converted<T>>;

// This takes the last overload but one, if there are several. In a Mongoose document the last knows no fields.
type Converted<T> = T extends { toJSON(...args: never[]): infer Json; toJSON(...args: never[]): unknown }
  ? Json
  : T;

// What is JSON already stays as it is, which keeps its name and ends the recursion of a type that contains itself.
type Parsed<T> = unknown extends T
  ? T
  : T extends Plain | undefined
    ? T
    : T extends LeftOut | Refused
      ? never
      : T extends readonly unknown[]
        ? Items<T>
        : { [Key in keyof T as KeptKey<Key, T[Key]>]: JsonForm<T[Key]> };

// Unlike a mapped type, `Item[]` is expanded only when it is used, which an array that contains its own type needs.
type Items<T extends readonly unknown[]> = number extends T['length']
  ? Item<T[number]>[]
  : { [Index in keyof T]: Item<T[Index]> };

type Item<T> = unknown extends T ? T : T extends LeftOut | undefined ? null : JsonForm<T>;

type KeptKey<Key, Value> = Key extends symbol ? never : Value extends LeftOut ? never : Key;
