// The addon refuses a cron expression whose ticks depend on a zone that nobody has named. It cannot find the
// process's zone by itself: `process.env.TZ` may change, and WebAssembly has no environment.

let known: { variable: string | undefined; zone: string } | undefined;

/** Adds the process's zone to options that have a cron expression and no zone. */
export function withHostZone<T extends { cron?: string; timeZone?: string }>(options: T): T {
  if (options.cron === undefined || options.timeZone !== undefined) return options;
  // Making a DateTimeFormat is too slow to do for every call.
  const variable = process.env.TZ;
  if (!known || known.variable !== variable) known = { variable, zone: findZone() };
  return { ...options, hostZone: known.zone };
}

/** An IANA name, or minutes east of UTC for a zone that has none, such as that of `TZ=JST-9`. */
function findZone(): string {
  const name: string | undefined = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  return name && !/^GMT[+-]|Unknown/.test(name) ? name : String(-new Date().getTimezoneOffset());
}
