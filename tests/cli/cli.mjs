// Drives the real command line.

import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { spawnChild, until } from '../rig/index.mjs';
import { rustProgram } from '../workers/index.mjs';

const manifest = new URL('../../package.json', import.meta.url);
const { bin } = JSON.parse(readFileSync(manifest, 'utf8'));

export const PROGRAMS = {
  binary: [rustProgram('mongo-locked')],
  npm: [process.execPath, fileURLToPath(new URL(bin['mongo-locked'], manifest))],
};

/** A shell script that says `{ token, pid }`, and ends with its input or its first line. */
export const READY = 'echo "{\\"token\\": $MONGO_LOCKED_TOKEN, \\"pid\\": $$}"';
export const HOLD = `${READY}; read line || true`;

export const SPIN = 'while sleep 0.1; do :; done';
export const TICK = 'echo "$MONGO_LOCKED_TICK $MONGO_LOCKED_ATTEMPT"';

/** A period so long that no test sees one tick give way to the next. */
export const RARELY = '3650 days';

/** Ignores SIGTERM, as do its child, its child in another session, and an orphan in another session. */
export const STUBBORN = `trap '' TERM; sleep 60 & a=$!; setsid sleep 60 & b=$!; c=$(setsid sleep 60 >/dev/null & echo $!)
  echo "{\\"token\\": $MONGO_LOCKED_TOKEN, \\"pids\\": [$$, $a, $b, $c]}"; wait`;

/** A shell script that prints those of `pids` that are there, and then "checked". */
export const survivorsOf = (pids) =>
  `for pid in ${pids.join(' ')}; do kill -0 $pid 2>/dev/null && echo $pid; done; echo checked`;

/** The command line on one database. What it starts ends with the test `t`. */
export function commandLine(t, uri, program = PROGRAMS.binary) {
  function launch([file, ...args], env) {
    const child = spawnChild(file, args, {
      stderr: 'pipe',
      env: { MONGO_LOCKED_URI: uri, NO_COLOR: undefined, CLICOLOR_FORCE: undefined, USER: 'ann', ...env },
    });
    t.after(() => child.process.kill('SIGKILL'));
    for (const stream of ['stdout', 'stderr']) {
      child[stream] = '';
      child.process[stream].setEncoding('utf8').on('data', (text) => {
        child[stream] += text;
      });
    }
    child.result = async () => ({ ...(await child.exit()), stdout: child.stdout, stderr: child.stderr });
    child.shows = (pattern) => until(() => pattern.test(child.stdout), { what: `${pattern} on the screen` });
    child.says = (pattern) => until(() => pattern.test(child.stderr), { what: `${pattern} on stderr` });
    return child;
  }

  const start = (...args) => launch([...program, ...args.map(String)], { SUDO_USER: undefined });
  const cli = (...args) => start(...args).result();
  const quoted = program.map((word) => `'${word}'`).join(' ');
  const inspect = async (name) => JSON.parse((await cli('status', name, '--json')).stdout);
  const run = (name, options, script) => start('run', name, ...options, '--', 'sh', '-c', script);

  return Object.assign(cli, {
    start,
    inspect,
    run,
    schedule: (name, cron, options, script) =>
      start('schedule', name, cron, ...options, '--', 'sh', '-c', script),
    /** Newest first. */
    async history(name) {
      const lines = (await cli('history', name, '--json')).stdout.split('\n');
      return lines.filter(Boolean).map((line) => JSON.parse(line));
    },
    async hold(name, options = [], script = HOLD) {
      const child = run(name, options, script);
      return { child, ...(await child.next((event) => event.token)) };
    },
    queued: (name, count = 1) => until(async () => (await inspect(name)).waiters.length === count),
    /** In `line`, CLI stands for the program. */
    shell: (line, env) => launch(['bash', '-c', line.replaceAll('CLI', quoted)], env),
    terminal(line, env) {
      const command = line.replaceAll('CLI', quoted);
      const args =
        process.platform === 'linux'
          ? ['-qec', command, '/dev/null']
          : ['-q', '/dev/null', 'sh', '-c', command];
      return launch(['script', ...args], { SHELL: '/bin/sh', TERM: 'xterm', ...env });
    },
  });
}

/** A zombie is dead, and in a container there may be nobody to reap it. */
export function isAlive(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

/** The rows of a printed table, cut where the header's titles start, so that a crooked row reads wrongly. */
export function rows(text) {
  const [header, ...lines] = text
    .split('\n\n')
    .find((block) => /^(NAME|STATE|TICK) /.test(block))
    .trimEnd()
    .split('\n');
  const titles = [...header.matchAll(/\S+( \S+)*/g)];
  const cut = (line) =>
    titles.map((title, i) => [title[0], line.slice(title.index, titles[i + 1]?.index).trimEnd()]);
  return lines.map((line) => Object.fromEntries(cut(line)));
}
