//! The `mongo-locked` command: run a program under a MongoDB lock, inspect and revoke locks, and steer jobs.
//!
//! This library exists so that the npm package can offer the same program. It has no stable interface.

mod args;
mod doctor;
mod durations;
mod exit;
mod history;
mod inspect;
mod jobs;
mod metrics;
mod name;
mod place;
mod revoke;
mod run;
mod show;
mod watch;

use std::ffi::OsString;
use std::io::Write;

use clap::CommandFactory;

use self::args::{Args, Command};
use self::exit::{Exit, Outcome};

/// Runs the command line and returns its exit code. `args[0]` is the program's name. This blocks, and takes
/// over the process's signals and children, so the process should exit afterwards.
#[doc(hidden)]
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = args::parse(args).and_then(|args| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(dispatch(args))
    });
    outcome.unwrap_or_else(Exit::report)
}

async fn dispatch(Args { place, command }: Args) -> Outcome {
    command.lock_to_take().map(name::check).transpose()?;
    match command {
        Command::Run(args) => run::run(&place, args).await,
        Command::Schedule(args) => run::schedule(&place, args).await,
        Command::Crontab(args) => run::crontab(&place, args).await,
        Command::Elect(args) => run::elect(&place, args).await,
        Command::Acquire(args) => run::acquire(&place, args).await,
        Command::Extend { handle, ttl } => run::amend(&place, &handle.handle, Some(ttl)).await,
        Command::Release { handle } => run::amend(&place, &handle.handle, None).await,
        Command::Jobs { prefix, check, format } => {
            jobs::jobs(&place, &prefix.unwrap_or_default(), check, format).await
        }
        Command::Pause { name, note, until } => jobs::pause(&place, &name, note, until).await,
        Command::Unpause { name } => jobs::unpause(&place, &name).await,
        Command::Trigger { name, wait } => jobs::trigger(&place, &name, wait).await,
        Command::Retire { name } => jobs::retire(&place, &name).await,
        Command::Metrics { prefix } => metrics::metrics(&place, &prefix.unwrap_or_default()).await,
        Command::Watch { name, format } => watch::watch(&place, &name, format).await,
        Command::History { name, format } => history::history(&place, &name, format).await,
        Command::List { prefix, format } => inspect::list(&place, &prefix.unwrap_or_default(), format).await,
        Command::Status { name, succeeded_within, format } => {
            inspect::status(&place, &name, succeeded_within, format).await
        }
        Command::Revoke(args) => revoke::revoke(&place, args).await,
        Command::Doctor { format } => doctor::doctor(&place, format).await,
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), show::PROGRAM, &mut script);
            let mut out = show::stdout();
            out.write_all(&script)?;
            out.flush()?;
            Ok(exit::OK)
        }
    }
}
