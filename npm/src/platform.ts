import { readFileSync } from 'node:fs';

/** The name that this platform's binary and package carry, such as `linux-x64-gnu` or `darwin-arm64`. */
export function platformName(): string {
  const { platform, arch } = process;
  if (platform === 'linux') return `linux-${arch}-${usesMusl() ? 'musl' : 'gnu'}`;
  return platform === 'win32' ? `win32-${arch}-msvc` : `${platform}-${arch}`;
}

function usesMusl(): boolean {
  try {
    return readFileSync('/proc/self/maps', 'latin1').includes('/ld-musl-');
  } catch {
    // The report needs no /proc, but can take longer than all the rest of the start-up.
    const report = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
    return report.header.glibcVersionRuntime === undefined;
  }
}
