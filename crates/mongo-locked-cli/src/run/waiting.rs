//! The wait for a lock, and the line that tells someone at a terminal what it is waiting for.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use mongo_locked::internal::{Engine, operate};
use mongo_locked::{LeaseInfo, LockInfo};
use unicode_width::UnicodeWidthStr;

use super::os::Signals;
use crate::exit::{Exit, Outcome};
use crate::show::lease::{all_waiting, live_waiters};
use crate::show::{between, fitting, printable, say};

/// A lock that is free is granted before anything shows.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(1);

pub fn is_watched() -> bool {
    io::stderr().is_terminal()
}

/// Awaits `grant`, unless a signal comes first.
pub async fn wait<T>(
    grant: impl Future<Output = T>,
    engine: &Engine,
    name: &str,
    verbose: bool,
    signals: &mut Signals,
) -> Outcome<T> {
    tokio::select! {
        biased;
        code = signals.interruption() => Err(Exit::quietly(code)),
        granted = grant => Ok(granted),
        never = show_progress(engine, name, verbose) => match never {},
    }
}

/// Keeps the line up to date, and erases it when dropped. Without a terminal, it is written once if that is asked for.
async fn show_progress(engine: &Engine, name: &str, verbose: bool) -> Infallible {
    let describe = async || match operate::inspect(engine, name).await {
        Ok(lock) => progress(&lock),
        Err(error) => format!("Waiting: {error}"),
    };
    tokio::time::sleep(FIRST_LOOK).await;
    if !is_watched() {
        if verbose {
            say(describe().await);
        }
        return std::future::pending().await;
    }
    let mut line = Line::default();
    loop {
        line.replace(&describe().await);
        tokio::time::sleep(REFRESH).await;
    }
}

fn progress(lock: &LockInfo) -> String {
    let host = gethostname::gethostname();
    let is_ours = |lease: &LeaseInfo| lease.pid == std::process::id() && *lease.host == host;
    if lock.holders.iter().any(is_ours) {
        return format!("Waiting for the rate of {}", lock.name);
    }
    let behind_document = || Some(live_waiters(lock).count() + lock.queued_ahead?);
    let ahead = live_waiters(lock).position(is_ours).or_else(behind_document);
    let place = ahead
        .map_or_else(String::new, |ahead| format!(" ({} of {} in the queue)", ahead + 1, all_waiting(lock)));
    let holders = match &lock.holders[..] {
        [] => String::new(),
        [only] => {
            let held = between(only.locked_at.unwrap_or(lock.now), lock.now);
            format!(": held by {} for {held}", only.holder)
        }
        [first, others @ ..] => format!(": held by {} and {} more", first.holder, others.len()),
    };
    format!("Waiting for {}{place}{holders}", lock.name)
}

/// Overwrites with spaces, which even a dumb terminal understands.
#[derive(Default)]
struct Line {
    width: usize,
}

impl Line {
    fn replace(&mut self, text: &str) {
        // A line that wraps cannot be overwritten.
        let room = terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0.into());
        let text = printable(text);
        let fitted = fitting(&text, usize::saturating_sub(room, 1));
        let blank = " ".repeat(std::mem::replace(&mut self.width, fitted.width()));
        drop(io::stderr().write_all(format!("\r{blank}\r{fitted}").as_bytes()));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.width > 0 {
            self.replace("");
        }
    }
}
