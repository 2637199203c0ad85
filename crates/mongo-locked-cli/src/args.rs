//! The command line's grammar. The doc comments here are its `--help`.

use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use clap::error::ContextValue;
use clap::{Parser, Subcommand, ValueHint};

use crate::durations::{duration, duration_or_forever};
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::{PROGRAM, printable, shortened, without_credentials};

const EXAMPLES: &str = "\
Examples:
  export MONGO_LOCKED_URI=mongodb://localhost:27017/app
  mongo-locked run backup -- ./backup.sh
  mongo-locked schedule report '0 2 * * *' --time-zone UTC -- ./report.sh
  mongo-locked history report
  mongo-locked elect leader -- ./coordinator
  mongo-locked status backup
  mongo-locked revoke backup --token 1798171200000003 --note 'hung since Monday'";

const RUN_NOTES: &str = "\
A duration is whole seconds, or text like 500ms, 1.5s, '5 min', 1h30m or '2 days'.

COMMAND finds its fencing token in MONGO_LOCKED_TOKEN. If the lock is lost, COMMAND and its descendants get \
SIGTERM and then SIGKILL before the lock can pass on.

With --cron or --every, COMMAND also gets MONGO_LOCKED_TICK and MONGO_LOCKED_ATTEMPT. After TERM, INT, QUIT or HUP, a job \
is interrupted: it is not done, and the exit code is not 0, even if COMMAND's was.

Exit codes, apart from COMMAND's own:
    0  already done        71  deadlock        78  no URI
    1  no attempts left    74  output lost    126  COMMAND not executable
   64  usage               75  busy           127  COMMAND not found
   69  unavailable         76  incompatible
   70  lock lost           77  unauthorized

Examples:
  mongo-locked run migrate:42 --remember forever --wait forever -- npm run migrate
  mongo-locked run report --cron '0 2 * * *' --time-zone Europe/Paris --busy-exit 0 -- ./report.sh
  mongo-locked run report --every 1h --max-hold 45m --busy-exit 0 -- ./report.sh";

const SCHEDULE_NOTES: &str = "\
Run this on every host. One of them runs COMMAND for each tick, and any of them tries again if that fails or dies. \
An outage of MongoDB does not end it, even at the start.

It passes signals on to a COMMAND that is running. After TERM, INT, QUIT or HUP it leaves the tick to another host, and \
exits with 0.

COMMAND gets MONGO_LOCKED_TICK, MONGO_LOCKED_ATTEMPT and MONGO_LOCKED_TOKEN.

Examples:
  mongo-locked schedule report '0 2 * * mon-fri' --time-zone Europe/Paris -- ./report.sh
  mongo-locked schedule sweep '@every 90s' --attempts 1 -- ./sweep.sh";

const ELECT_NOTES: &str = "\
Run this on every host. COMMAND runs on the one that leads, with its fencing token in MONGO_LOCKED_TOKEN. If the lock is \
lost, COMMAND and its descendants are ended before another host can lead. When COMMAND ends, this host stands again, after \
a pause if it has failed. An outage of MongoDB does not end it, even at the start.

On SIGTERM it passes the signal on, waits for COMMAND, hands over and exits with 0.

Example:
  mongo-locked elect leader --ttl 10s -- ./coordinator --port 8080";

const HANDLE_NOTES: &str = "\
acquire prints a handle, and the lock then stays taken for its --ttl with no process running. Whoever has the handle can \
extend it, release it, or work under it with `run --resume` or with `resume` in Node or Rust.

Exit codes: 64 for a bad handle, 70 if its lease has ended, and 75 if the lock is busy or the lease is resumed elsewhere.

Example:
  handle=$(mongo-locked acquire deploy --ttl 30m --wait 10m)
  mongo-locked extend \"$handle\" --ttl 30m
  mongo-locked release \"$handle\"";

const OUTCOMES: &str = "\
Outcomes:
  running      Its lease still stands.
  succeeded    It ended well, under the lock.
  failed       It ended with an error or an exit code other than 0.
  interrupted  Its process was asked to end, so the job was left to another.
  lost         It lost the lock before it ended.
  died         Its process never said how it ended.";

const STATES: &str = "\
States, all by the server's clock:
  held     Its process is renewing on time. If the work is overdue, it is hung.
  late     It has missed a renewal: its process is dead, paused or cut off.
  dead     It expired, and blocks nobody.
  revoked  It can no longer renew, and has not yet let go.
  fixed    A fixed lease, which lasts until it is released or expires.
  detached It waits to be resumed with its handle, and lasts until then or until it expires.
  waiting  It is in the queue.
  free     Nobody holds the lock yet, and clients wait for it.";

/// Run commands under a MongoDB lock, see who holds what, and free a stuck lock safely
#[derive(Parser)]
#[command(name = PROGRAM, bin_name = PROGRAM, version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    #[command(after_help = RUN_NOTES)]
    Run(Run),
    /// Run a command once on every tick of a schedule, on one of the hosts that run this
    #[command(after_help = SCHEDULE_NOTES)]
    Schedule(Schedule),
    /// Keep a command running on one of the hosts that run this
    #[command(after_help = ELECT_NOTES)]
    Elect(Elect),
    /// Take a lock that outlives this command, and print its handle
    #[command(after_help = HANDLE_NOTES)]
    Acquire(Acquire),
    /// Make the lease of a handle last longer
    #[command(after_help = HANDLE_NOTES)]
    Extend {
        /// What `acquire` printed
        handle: String,
        /// How long it is to last from now, at least
        #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
        ttl: Duration,
    },
    /// Free the lock of a handle
    #[command(after_help = HANDLE_NOTES)]
    Release {
        /// What `acquire` printed
        handle: String,
    },
    /// Print who holds a lock, and again whenever that changes
    Watch {
        /// The lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job's last runs, newest first
    #[command(after_help = OUTCOMES)]
    History {
        /// The lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the locks that are held or waited for
    #[command(after_help = STATES)]
    List {
        /// Only names that start with this
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show one lock's holders, its queue and its history
    #[command(after_help = STATES)]
    Status {
        /// The lock
        name: String,
        /// Exit with 1 unless the job has succeeded this recently
        #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
        succeeded_within: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a lease from renewing; the lock passes on when its holder lets go or expires
    Revoke(Revoke),
    /// Check the server and the collection, and say how to fix what is wrong
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(mongo-locked completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn lock_to_take(&self) -> Option<&str> {
        match self {
            Self::Run(Run { name, .. })
            | Self::Schedule(Schedule { name, .. })
            | Self::Elect(Elect { name, .. })
            | Self::Acquire(Acquire { name, .. }) => Some(name),
            _ => None,
        }
    }
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    /// The lock
    pub name: String,
    #[command(flatten)]
    pub holding: Holding,
    #[command(flatten)]
    pub queueing: Queueing,
    /// Take over the lease of this handle, and release it afterwards
    #[arg(long, value_name = "HANDLE")]
    #[arg(conflicts_with_all = ["shared", "limit", "weight", "once", "history", "keep_output"])]
    pub resume: Option<String>,
    /// Run once per tick of this schedule, such as '0 2 * * *', @daily or '@every 90s'
    #[arg(long, value_name = "EXPR", groups = ["once", "timetable"], conflicts_with_all = ["shared", "limit"])]
    pub cron: Option<String>,
    #[command(flatten)]
    pub ticks: Ticks,
    /// The same as --cron '@every DURATION'
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    #[arg(groups = ["once", "timetable"], conflicts_with_all = ["shared", "limit"])]
    pub every: Option<Duration>,
    /// Skip the command if it started this recently and succeeded, or `forever`
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
    #[arg(group = "once", conflicts_with_all = ["shared", "limit"])]
    pub remember: Option<Duration>,
    /// Run even if the job is done, and do not mark it as done
    #[arg(long, requires = "once")]
    pub force: bool,
    /// Record the run for `history`, as --cron and --every always do
    #[arg(long)]
    pub history: bool,
    /// Record the run, with the last 8 KB of its output unless it succeeds
    #[arg(long)]
    pub keep_output: bool,
    /// The exit code if the lock is busy
    #[arg(long, value_name = "N", default_value_t = exit::BUSY)]
    pub busy_exit: u8,
    /// The program and its arguments, run without a shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Schedule {
    /// The lock
    pub name: String,
    /// Five fields in quotes, or six with the second first; or @daily, or '@every 90s'
    #[arg(group = "timetable")]
    pub cron: String,
    #[command(flatten)]
    pub ticks: Ticks,
    /// How long after a failure or a death to try again [default: 10s, and six times longer each time]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub retry_delay: Option<Duration>,
    /// How late a missed tick may start [default: until the next tick]
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
    pub catch_up: Option<Duration>,
    /// Record the last 8 KB of a run's output for `history`, unless the run succeeds
    #[arg(long)]
    pub keep_output: bool,
    #[command(flatten)]
    pub holding: Holding,
    /// The program and its arguments, run without a shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Elect {
    /// The lock
    pub name: String,
    #[command(flatten)]
    pub holding: Holding,
    /// The program and its arguments, run without a shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Acquire {
    /// The lock
    pub name: String,
    /// How long the lock stays taken unless it is extended or released
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub ttl: Duration,
    #[command(flatten)]
    pub queueing: Queueing,
    /// The label that others see [default: HOST:PID]
    #[arg(long, value_name = "LABEL")]
    pub holder: Option<String>,
    /// Say on stderr why it waits, without a terminal too
    #[arg(long)]
    pub verbose: bool,
}

#[derive(clap::Args)]
pub struct Queueing {
    /// How long to wait in the queue, or `forever`
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true, default_value = "0")]
    pub wait: Duration,
    /// Hold together with other shared holders
    #[arg(long, conflicts_with = "limit")]
    pub shared: bool,
    /// Allow up to N holders, from 1 to 200
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=200))]
    pub limit: Option<u32>,
    /// Count as N of those holders
    #[arg(long, value_name = "N", requires = "limit")]
    pub weight: Option<u32>,
}

#[derive(clap::Args)]
pub struct Ticks {
    /// The schedule's zone, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "cron")]
    pub time_zone: Option<String>,
    /// How many runs may begin for one tick [default: 3]
    #[arg(long, value_name = "N", requires = "timetable")]
    pub attempts: Option<u32>,
}

#[derive(clap::Args)]
pub struct Holding {
    /// How long the lock stays blocked if this process crashes [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub ttl: Option<Duration>,
    /// Give up the lock and end the command after this long [default: forever]
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
    pub max_hold: Option<Duration>,
    /// The label that others see [default: HOST:PID]
    #[arg(long, value_name = "LABEL")]
    pub holder: Option<String>,
    /// Say on stderr why the command waits or is skipped, without a terminal too
    #[arg(long)]
    pub verbose: bool,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The lock
    pub name: String,
    /// The lease, as `status` shows it. The token of the last success lets that job run again
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    pub token: i64,
    /// Free the lock at once, although the holder's code may still be running
    #[arg(long)]
    pub now: bool,
    /// Why, for the next holder and the next operator
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
}

pub fn parse(args: impl IntoIterator<Item = OsString>) -> Outcome<Args> {
    Args::try_parse_from(args).map_err(|error| {
        if !error.use_stderr() {
            return error.print().map_or_else(Exit::from, |()| Exit::quietly(exit::OK));
        }
        drop(anstream::stderr().write_all(complaint(&error).as_bytes()));
        Exit::quietly(exit::USAGE)
    })
}

/// clap quotes an argument whole, and again in its tips.
fn complaint(error: &clap::Error) -> String {
    let text = error.context().fold(error.render().ansi().to_string(), |text, (_, quoted)| match quoted {
        ContextValue::String(argument) => text.replace(argument, &printable(&shortened(argument))),
        _ => text,
    });
    without_credentials(&text)
}
