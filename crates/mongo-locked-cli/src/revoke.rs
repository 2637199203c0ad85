//! `revoke`.

use mongo_locked::internal::operate;
use mongo_locked::{LockInfo, Revoke};

use crate::args;
use crate::exit::{self, Exit, Outcome};
use crate::place::Place;
use crate::show::{self, between};

pub async fn revoke(place: &Place, args::Revoke { name, token, now, note }: args::Revoke) -> Outcome {
    let engine = place.operator()?;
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
        return Err(Exit::new(exit::NO_SUCH_THING, message));
    }
    if let Some(lease) = before.holders.iter().find(|lease| now && lease.token == token) {
        show::say(format_args!(
            "warning: the old holder's code may still be running (pid {} on {}), now beside the next holder's",
            lease.pid, lease.host
        ));
    }
    exit::conclude(&consequence(&before, token, now))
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
