//! The command line's grammar. The doc comments here are its `--help`.

mod notes;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ContextValue;
use clap::{Parser, Subcommand, ValueHint};
use mongo_locked::Pause;

use crate::durations::{duration, duration_or_forever, pause_until};
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::{PROGRAM, printable, shortened, without_credentials};

pub const HANDLE_VARIABLE: &str = "MONGO_LOCKED_HANDLE";

/// Run commands under a MongoDB lock, see and steer jobs, and free a stuck lock safely
#[derive(Parser)]
#[command(name = PROGRAM, bin_name = PROGRAM, version, max_term_width = 100, after_help = notes::EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    #[command(after_help = notes::RUN_NOTES)]
    Run(Run),
    /// Run a command once on every tick of a schedule, on one of the hosts that run this
    #[command(after_help = notes::SCHEDULE_NOTES)]
    Schedule(Schedule),
    /// Run each job of a crontab once on every tick, on one of the hosts that run this
    #[command(after_help = notes::CRONTAB_NOTES)]
    Crontab(Crontab),
    /// Keep a command running on one of the hosts that run this
    #[command(after_help = notes::ELECT_NOTES)]
    Elect(Elect),
    /// Take a lock that outlives this command, and print its handle
    #[command(after_help = notes::HANDLE_NOTES)]
    Acquire(Acquire),
    /// Make the lease of a handle last longer
    #[command(after_help = notes::HANDLE_NOTES)]
    Extend {
        #[command(flatten)]
        handle: Handle,
        /// How long it is to last from now, at least
        #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
        ttl: Duration,
    },
    /// Free the lock of a handle
    #[command(after_help = notes::HANDLE_NOTES)]
    Release {
        #[command(flatten)]
        handle: Handle,
    },
    /// Print who holds a lock, and again whenever that changes
    Watch {
        /// The lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show every job, with what is wrong first
    #[command(after_help = notes::JOB_STATES)]
    Jobs {
        /// Only names that start with this
        prefix: Option<String>,
        /// Exit with 1 if any job is failing or overdue
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Keep every host from starting a job; a run that is under way goes on
    Pause {
        /// The job
        name: String,
        /// Why, for the next operator
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        /// When the pause ends by itself: a duration, or a time such as 2030-01-31T12:00:00Z
        #[arg(long, value_name = "TIME", value_parser = pause_until, allow_hyphen_values = true)]
        until: Option<Pause>,
    },
    /// End a job's pause; the ticks that came in it are not caught up
    Unpause {
        /// The job
        name: String,
    },
    /// Have one of a job's schedules run it now
    #[command(after_help = notes::TRIGGER_NOTES)]
    Trigger {
        /// The job
        name: String,
        /// How long to wait for the run to end, or `forever`
        #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
        wait: Option<Duration>,
    },
    /// Take a job that has left the code off the list, so that it is not overdue for ever
    Retire {
        /// The job
        name: String,
    },
    /// Print jobs and locks in Prometheus's text format
    Metrics {
        /// Only names that start with this
        prefix: Option<String>,
    },
    /// Show a job's last runs, newest first
    #[command(after_help = notes::OUTCOMES)]
    History {
        /// The lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the locks that are held or waited for
    #[command(after_help = notes::STATES)]
    List {
        /// Only names that start with this
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show one lock's holders, its queue and its history
    #[command(after_help = notes::STATES)]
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
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Run {
    /// The lock
    pub name: String,
    #[command(flatten)]
    pub holding: Holding,
    #[command(flatten)]
    pub queueing: Queueing,
    /// Start no more often than this across all hosts, as in 100/min; it waits unless --wait says otherwise
    #[arg(long, conflicts_with_all = ["once", "resume"], allow_hyphen_values = true)]
    pub rate: Option<String>,
    /// Let up to N start together after a quiet time
    #[arg(long, value_name = "N", requires = "rate")]
    pub burst: Option<u32>,
    /// Take over the lease of this handle, or of `MONGO_LOCKED_HANDLE`, and release it afterwards
    #[arg(long, value_name = "HANDLE")]
    #[arg(conflicts_with_all = ["shared", "limit", "weight", "once", "history", "keep_output"])]
    #[expect(clippy::option_option, reason = "this is how clap tells a flag without a value from no flag")]
    pub resume: Option<Option<String>>,
    /// Leave the lease to its handle afterwards, for --ttl or else for as long as it was last given
    #[arg(long, requires = "resume")]
    pub keep: bool,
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
    #[command(flatten)]
    pub grace: Grace,
    /// The program and its arguments, run without a shell
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Crontab {
    /// The crontab
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// Only read the file, and show its jobs or its bad lines
    #[arg(long)]
    pub check: bool,
    /// The most jobs to run at once on this host [default: any number]
    #[arg(long, value_name = "N")]
    pub max_jobs: Option<u32>,
    /// How late a tick may start [default: 5m, or with --max-jobs until the next tick]
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
    pub catch_up: Option<Duration>,
    /// Record the last 8 KB of a run's output for `history`, unless the run succeeds
    #[arg(long)]
    pub keep_output: bool,
    #[command(flatten)]
    pub holding: Holding,
    #[command(flatten)]
    pub grace: Grace,
}

#[derive(clap::Args)]
pub struct Elect {
    /// The lock
    pub name: String,
    #[command(flatten)]
    pub holding: Holding,
    #[command(flatten)]
    pub grace: Grace,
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
    /// How long to wait in the queue, or `forever` [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true)]
    pub wait: Option<Duration>,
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
pub struct Grace {
    /// How long a running command may go on after SIGTERM, before it gets that too, or `forever`
    #[arg(long, value_name = "DURATION", value_parser = duration_or_forever, allow_hyphen_values = true, default_value = "0")]
    pub grace: Duration,
}

#[derive(clap::Args)]
pub struct Handle {
    /// What `acquire` printed
    #[arg(env = HANDLE_VARIABLE, hide_env_values = true)]
    pub handle: String,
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
