/** Milliseconds on a monotonic clock that every process on the machine shares. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;
