//! `list` and `status`.

use std::io::{self, Write};
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use mongo_locked::internal::{self, operate};
use mongo_locked::{LeaseInfo, LockInfo, Mark, Previous, Run};
use serde::Serialize;

use crate::args::Format;
use crate::exit::{self, Exit, Outcome};
use crate::history;
use crate::place::Place;
use crate::show::lease::{self, State};
use crate::show::table::{Cell, Table};
use crate::show::{self, BOLD, DIM, between, printable, timestamp};

/// No duration that can be asked for comes near this, so a mark that lasts longer is remembered for ever.
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    #[serde(flatten)]
    lock: &'a LockInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_run: Option<&'a Run>,
}

pub async fn list(place: &Place, prefix: &str, format: Format) -> Outcome {
    let engine = place.visitor()?;
    engine.connect().await?;
    let (mut out, mut count) = (show::stdout(), 0);
    let locks = operate::list(&engine, prefix).inspect_ok(|_| count += 1);
    let code = if format.json {
        each(locks, |lock| show::json_line(&mut out, lock)).await?
    } else {
        let header = ["NAME"].into_iter().chain(lease::COLUMNS).chain(["WAITERS", "PREVIOUS"]);
        let mut table = Table::new(&mut out, header);
        let code = each(locks, |lock| push_rows(&mut table, lock)).await?;
        table.flush()?;
        code
    };
    out.flush()?;
    // On stderr, so that every line of stdout is a row.
    show::say(format_args!("{} in {}", show::count(count, "lock"), engine.place()));
    Ok(code)
}

/// Gives the exit code: one damaged document does not hide the rest.
pub async fn each<T>(
    mut items: impl Stream<Item = mongo_locked::Result<T>> + Unpin,
    mut print: impl FnMut(&T) -> io::Result<()>,
) -> io::Result<u8> {
    let mut code = exit::OK;
    while let Some(item) = items.next().await {
        match item {
            Ok(item) => print(&item)?,
            Err(error) => code = Exit::from(error).report(),
        }
    }
    Ok(code)
}

fn push_rows(table: &mut Table<impl Write>, lock: &LockInfo) -> io::Result<()> {
    let ago = |time| format!("{} ago", between(time, lock.now));
    let holders = lease::holders(lock).map(|(state, holder)| lease::cells(state, holder, lock.now));
    for cells in holders.chain(lock.holders.is_empty().then(lease::no_cells)) {
        let of_lock = [
            Cell::plain(&lease::all_waiting(lock).to_string()),
            Cell::optional(lock.previous.as_ref().map(|p| format!("{} {}", p.reason.code(), ago(p.at)))),
        ];
        table.push([Cell::plain(&lock.name)].into_iter().chain(cells).chain(of_lock))?;
    }
    Ok(())
}

pub async fn status(
    place: &Place,
    name: &str,
    succeeded_within: Option<Duration>,
    format: Format,
) -> Outcome {
    let engine = place.visitor()?;
    let (lock, runs) = tokio::join!(operate::inspect(&engine, name), internal::history(&engine, name));
    let lock = lock?;
    // Trouble with the history must not hide who holds the lock.
    let runs = runs.inspect_err(|error| show::say(format_args!("warning: {error}"))).unwrap_or_default();
    let mut out = show::stdout();
    if format.json {
        show::json_line(&mut out, &Status { lock: &lock, last_run: runs.first() })?;
        show::say(format_args!("looked in {}", engine.place()));
    } else {
        write_status(&mut out, &lock, &runs, engine.place())?;
    }
    out.flush()?;
    succeeded_within.map_or(Ok(exit::OK), |within| history::check_success(&lock, &runs, within))
}

fn write_status(out: &mut impl Write, lock: &LockInfo, runs: &[Run], place: &str) -> io::Result<()> {
    let free = lease::queue(lock).all(|(state, _)| state == State::Dead);
    let (name, verdict) = (printable(&lock.name), if free { "free" } else { "locked" });
    writeln!(out, "{BOLD}{name} is {verdict}{BOLD:#}")?;
    writeln!(out, "{DIM}in {}, at {} by the server's clock{DIM:#}", printable(place), timestamp(lock.now))?;
    if lease::queue(lock).next().is_some() {
        writeln!(out)?;
        let mut table = Table::new(&mut *out, lease::COLUMNS);
        lease::queue(lock).try_for_each(|(state, lease)| table.push(lease::cells(state, lease, lock.now)))?;
        table.flush()?;
    }
    // Among several holders, the ones that are simply at work need no comment.
    let notable = lease::holders(lock).filter(|(state, _)| *state != State::Held || lock.holders.len() == 1);
    let notes = notable.map(|(state, holder)| advice(lock, state, holder));
    let past = lock.previous.iter().map(|p| fate(lock, p)).chain(lock.last.iter().map(|m| success(lock, m)));
    for paragraph in queued(lock)
        .into_iter()
        .chain(limits(lock))
        .chain(awaited(lock))
        .chain(notes)
        .chain(past)
        .chain(history::summary(runs, lock.now))
    {
        writeln!(out)?;
        paragraph.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    Ok(())
}

fn queued(lock: &LockInfo) -> Option<Vec<String>> {
    let clients = if lock.queued == 1 { "client is" } else { "clients are" };
    (lock.queued > 0).then(|| vec![format!("{} more {clients} queued for it.", lock.queued)])
}

/// The limit of a semaphore, and who waits because of another.
fn limits(lock: &LockInfo) -> Option<Vec<String>> {
    let lowest = lock.holders.iter().min_by_key(|holder| holder.limit)?;
    let is_semaphore = |lease: &LeaseInfo| lease.limit > Some(1);
    let other = lease::live_waiters(lock)
        .find(|waiter| waiter.limit != lowest.limit && (is_semaphore(lowest) || is_semaphore(waiter)));
    let limit = |lease: &LeaseInfo| {
        lease.limit.map_or_else(|| "no limit (shared)".to_owned(), |n| format!("limit {n}"))
    };
    let clash = other.map(|waiter| {
        let rule = if waiter.shared || lowest.shared {
            "shared callers and others take turns"
        } else {
            "the lower limit applies"
        };
        format!("{} waits with {}, and {rule}.", waiter.holder, limit(waiter))
    });
    let are_alike = lock.holders.iter().all(|holder| holder.limit == lowest.limit);
    let held = format!(
        "The holders have {}{}.",
        limit(lowest),
        if are_alike { "" } else { " or more, and the lowest applies" }
    );
    (is_semaphore(lowest) || clash.is_some()).then(|| [held].into_iter().chain(clash).collect())
}

/// What the holders are waiting for themselves.
fn awaited(lock: &LockInfo) -> Option<Vec<String>> {
    let waiting = lock.holders.iter().filter(|holder| !holder.expired && !holder.waiting_for.is_empty());
    let line =
        |holder: &LeaseInfo| format!("{} is waiting for {}.", holder.holder, holder.waiting_for.join(", "));
    Some(waiting.map(line).collect::<Vec<_>>()).filter(|lines| !lines.is_empty())
}

/// What a holder's state means for someone who wants the lock to move on.
fn advice(lock: &LockInfo, state: State, lease: &LeaseInfo) -> Vec<String> {
    let (holder, left) = (&lease.holder, between(lock.now, lease.expires_at));
    let revoke = format!("  {}", show::revoke_command(&lock.name, lease.token));
    let mut lines = match state {
        State::Held | State::Waiting => {
            vec![format!("{holder} is renewing on time. If its work is hung:"), revoke]
        }
        State::Late => vec![
            format!("{holder} has missed a renewal: it is dead, paused or cut off."),
            format!("Unless it comes back, its lease ends by itself in {left}."),
        ],
        State::Dead => {
            vec![format!("{holder} expired {} ago, and blocks nobody.", between(lease.expires_at, lock.now))]
        }
        State::Fixed => {
            vec![format!("{holder} has a fixed lease, which ends in {left}; its process may be gone.")]
        }
        State::Detached => {
            vec![
                format!(
                    "{holder} has detached its lease, which ends in {left} unless it is resumed. If its handle is lost:"
                ),
                format!("{revoke} --now"),
            ]
        }
        State::Revoked if lease.detached || lease.fixed => vec![
            format!(
                "{holder} has no process that would let go, so it keeps the lock for {left}. To free it:"
            ),
            format!("{revoke} --now"),
        ],
        State::Revoked => {
            vec![format!("{holder} loses the lock when it lets go, or in {left} at the latest.")]
        }
    };
    lines.extend(lease.revoked.iter().map(|revoked| {
        let ago = between(revoked.at, lock.now);
        format!("It was revoked {ago} ago{}", attribution(Some(&revoked.by), revoked.note.as_deref()))
    }));
    lines
}

fn fate(lock: &LockInfo, Previous { holder, token, at, reason, by, note, .. }: &Previous) -> Vec<String> {
    let (ago, attribution) = (between(*at, lock.now), attribution(by.as_deref(), note.as_deref()));
    vec![format!("Previous holder: {holder} (token {token}), {} {ago} ago{attribution}", reason.code())]
}

fn attribution(by: Option<&str>, note: Option<&str>) -> String {
    let by = by.map(|by| format!(" by {by}"));
    by.into_iter().chain(note.map(|note| format!(": {note}"))).collect()
}

fn success(lock: &LockInfo, mark: &Mark) -> Vec<String> {
    let (ago, took) = (between(mark.finished_at, lock.now), between(mark.started_at, mark.finished_at));
    let last = format!("Last once: {} (token {}), succeeded {ago} ago after {took}", mark.holder, mark.token);
    match mark.until.duration_since(lock.now) {
        Ok(left) if left > CENTURY => vec![
            format!("{last}; remembered for ever. To let it run again:"),
            format!("  {}", show::revoke_command(&lock.name, mark.token)),
        ],
        Ok(left) if !left.is_zero() => vec![format!("{last}; may run again in {}", show::span(left))],
        _ => vec![format!("{last}; may run again now")],
    }
}
