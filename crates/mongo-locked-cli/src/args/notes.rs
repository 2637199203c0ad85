//! What `--help` says below the options.

pub const EXAMPLES: &str = "\
Examples:
  export MONGO_LOCKED_URI=mongodb://localhost:27017/app
  mongo-locked run backup -- ./backup.sh
  mongo-locked schedule report '0 2 * * *' --time-zone UTC -- ./report.sh
  mongo-locked jobs
  mongo-locked history report
  mongo-locked elect leader -- ./coordinator
  mongo-locked status backup
  mongo-locked revoke backup --token 1798171200000003 --note 'hung since Monday'";

pub const RUN_NOTES: &str = "\
A duration is whole seconds, or text like 500ms, 1.5s, '5 min', 1h30m or '2 days'.

COMMAND finds its fencing token in MONGO_LOCKED_TOKEN. If the lock is lost, COMMAND and its descendants get \
SIGTERM and then SIGKILL before the lock can pass on.

With --cron or --every, COMMAND also gets MONGO_LOCKED_TICK and MONGO_LOCKED_ATTEMPT. After TERM, INT, QUIT or HUP, a job \
is interrupted: it is not done, and the exit code is not 0, even if COMMAND's was.

Exit codes, apart from COMMAND's own:
    0  done or paused      71  deadlock        78  no URI
    1  no attempts left    74  output lost    126  COMMAND not executable
   64  usage               75  busy           127  COMMAND not found
   69  unavailable         76  incompatible
   70  lock lost           77  unauthorized

Examples:
  mongo-locked run migrate:42 --remember forever --wait forever -- npm run migrate
  mongo-locked run report --cron '0 2 * * *' --time-zone Europe/Paris --busy-exit 0 -- ./report.sh
  mongo-locked run report --every 1h --max-hold 45m --busy-exit 0 -- ./report.sh";

pub const SCHEDULE_NOTES: &str = "\
Run this on every host. One of them runs COMMAND for each tick, and any of them tries again if that fails or dies. \
An outage of MongoDB does not end it, even at the start.

It passes signals on to a COMMAND that is running. After TERM, INT, QUIT or HUP it leaves the tick to another host, and \
exits with 0.

COMMAND gets MONGO_LOCKED_TICK, MONGO_LOCKED_ATTEMPT and MONGO_LOCKED_TOKEN.

Examples:
  mongo-locked schedule report '0 2 * * mon-fri' --time-zone Europe/Paris -- ./report.sh
  mongo-locked schedule sweep '@every 90s' --attempts 1 -- ./sweep.sh";

pub const ELECT_NOTES: &str = "\
Run this on every host. COMMAND runs on the one that leads, with its fencing token in MONGO_LOCKED_TOKEN. If the lock is \
lost, COMMAND and its descendants are ended before another host can lead. When COMMAND ends, this host stands again, after \
a pause if it has failed. An outage of MongoDB does not end it, even at the start.

On SIGTERM it passes the signal on, waits for COMMAND, hands over and exits with 0.

Example:
  mongo-locked elect leader --ttl 10s -- ./coordinator --port 8080";

pub const HANDLE_NOTES: &str = "\
acquire prints a handle, and the lock then stays taken for its --ttl with no process running. Whoever has the handle can \
extend it, release it, or work under it with `run --resume` or with `resume` in Node or Rust.

A handle that is not given is read from MONGO_LOCKED_HANDLE, which stays out of `ps`.

Exit codes: 64 for a bad handle, 70 if its lease has ended, and 75 if the lock is busy or the lease is resumed elsewhere.

Example:
  handle=$(mongo-locked acquire deploy --ttl 30m --wait 10m)
  mongo-locked extend \"$handle\" --ttl 30m
  mongo-locked release \"$handle\"";

pub const OUTCOMES: &str = "\
Outcomes:
  running      Its lease still stands.
  succeeded    It ended well, under the lock.
  failed       It ended with an error or an exit code other than 0.
  interrupted  Its process was asked to end, so the job was left to another.
  lost         It lost the lock before it ended.
  died         Its process never said how it ended.";

pub const STATES: &str = "\
States, all by the server's clock:
  held     Its process is renewing on time. If the work is overdue, it is hung.
  late     It has missed a renewal: its process is dead, paused or cut off.
  dead     It expired, and blocks nobody.
  revoked  It can no longer renew, and has not yet let go.
  fixed    A fixed lease, which lasts until it is released or expires.
  detached It waits to be resumed with its handle, and lasts until then or until it expires.
  waiting  It is in the queue.
  free     Nobody holds the lock yet, and clients wait for it.";

pub const CRONTAB_NOTES: &str = "\
Run this on every host, with the same file. One of them runs each job for each tick, once, with no second attempt. An outage \
of MongoDB does not end it, even at the start.

The file is a user's crontab: comments, variables, SHELL, CRON_TZ, %, @daily. A job is named by a line `# name: NAME` above \
it, or else by its command. Each line of its output is printed after that name.

SIGHUP reloads the file. If that is bad, the jobs go on as before.

Examples:
  mongo-locked crontab /etc/app/crontab --check
  mongo-locked crontab /etc/app/crontab --grace 10m --keep-output";

pub const JOB_STATES: &str = "\
States, all by the server's clock:
  failing  A run has failed, died or lost its lock, and none has succeeded since.
  overdue  A tick is over a minute old and no run has begun, or a run has outlasted its next tick.
  paused   It runs only if it is triggered or forced.
  running  A run is under way.
  new      No run has yet succeeded or failed.
  ok       It has succeeded, and has not failed since.

The last runs, oldest first:
  .  succeeded     X  failed, died or lost     -  interrupted     >  running";

pub const TRIGGER_NOTES: &str = "\
The run is forced: it starts even in a pause, does not count for any tick, and is not tried again. The trigger lapses if no \
schedule has taken it in a minute.

Exit codes with --wait: 0 if the run has succeeded, 1 if it has not or the trigger has lapsed, and 75 if the wait has run out.";
