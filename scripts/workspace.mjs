/**
 * What the tests and debug builds give cargo to select the packages. They all give the same, because other features
 * would compile the driver again.
 *
 * No test logs in with AWS, so CI sets `MONGO_LOCKED_WITHOUT_AWS` to leave out those crates. A release build ignores it.
 */
export const WORKSPACE = [
  '--workspace',
  ...(process.env.MONGO_LOCKED_WITHOUT_AWS ? ['--no-default-features'] : []),
];
