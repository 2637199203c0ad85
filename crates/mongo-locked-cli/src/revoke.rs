//! `revoke`.

use std::io::Write;

use mongo_locked::internal::{Engine, Settings, operate};
use mongo_locked::{LockInfo, Revoke};

use crate::args;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::{self, between, printable};

pub async fn revoke(place: &Place, args::Revoke { name, token, now, note }: args::Revoke) -> Outcome {
    let engine = Engine::new(Settings { holder: Some(operator()), ..place.visitor_settings()? })?;
    let mut request = Revoke::token(token);
    if now {
        request = request.now();
    }
    if let Some(note) = note {
        request = request.note(note);
    }
    // Read first, since the lease may be gone a moment after the write.
    let before = operate::inspect(&engine, &name).await?;
    if !operate::revoke(&engine, &name, request).await? {
        let place = engine.place();
        let message = format!("lock {name:?} in {place} has no live token {token}, so nothing was revoked");
        return Err(Exit::new(exit::NO_SUCH_TOKEN, message));
    }
    if let Some(lease) = before.holders.iter().find(|lease| now && lease.token == token) {
        show::say(format_args!(
            "warning: the old holder's code may still be running (pid {} on {}), now beside the next holder's",
            lease.pid, lease.host
        ));
    }
    let mut out = show::stdout();
    writeln!(out, "{}", printable(&consequence(&before, token, now)))?;
    out.flush()?;
    Ok(exit::OK)
}

fn consequence(lock: &LockInfo, token: i64, now: bool) -> String {
    let holder = lock.holders.iter().find(|lease| lease.token == token);
    let waiter = lock.waiters.iter().find(|lease| lease.token == token);
    match (holder, waiter) {
        (Some(lease), _) if now => format!("Revoked {}. Its lease is gone.", lease.holder),
        (Some(lease), _) => format!(
            "Revoked {}. The lock passes on when it lets go, or in about {} when it expires.",
            lease.holder,
            between(lock.now, lease.expires_at)
        ),
        (None, Some(lease)) => format!("Revoked the place of {} in the queue.", lease.holder),
        (None, None) if lock.last.as_ref().is_some_and(|mark| mark.token == token) => {
            format!("Cleared the last success of {}. The job may run again.", lock.name)
        }
        (None, None) => format!("Revoked token {token}."),
    }
}

/// `user@host`, which tells the next operator more than the id of a process that is gone.
fn operator() -> String {
    let variables = ["SUDO_USER", "USER", "LOGNAME", "USERNAME"].into_iter();
    let user = variables.filter_map(|name| std::env::var(name).ok()).find(|user| !user.is_empty());
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    user.map_or_else(|| host.clone(), |user| format!("{user}@{host}"))
}
