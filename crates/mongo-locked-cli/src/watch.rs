//! `watch`.

use std::io::Write;

use futures_util::StreamExt;
use mongo_locked::{LeaseInfo, LockInfo, internal};

use crate::args::Format;
use crate::exit::{self, Outcome};
use crate::place::Place;
use crate::show::{self, printable};

pub async fn watch(place: &Place, name: &str, format: Format) -> Outcome {
    let engine = place.visitor()?;
    engine.connect().await?;
    show::say(format_args!("watching in {}", engine.place()));
    let (mut states, mut out) = (internal::watch(&engine, name), show::stdout());
    while let Some(lock) = states.next().await.transpose()? {
        if format.json {
            show::json_line(&mut out, &lock)?;
        } else {
            writeln!(out, "{} {}", show::instant(lock.now), printable(&summary(&lock)))?;
        }
        out.flush()?;
    }
    Ok(exit::OK)
}

fn summary(lock: &LockInfo) -> String {
    match &lock.holders[..] {
        [] => format!("{} has no holder", lock.name),
        holders => {
            format!("{} is held by {}", lock.name, holders.iter().map(holder).collect::<Vec<_>>().join(", "))
        }
    }
}

fn holder(lease: &LeaseInfo) -> String {
    let notes = [
        Some(format!("token {}", lease.token)),
        (lease.weight > 1).then(|| format!("weight {}", lease.weight)),
        lease.detached.then(|| "detached".to_owned()),
        lease.revoked.is_some().then(|| "revoked".to_owned()),
    ];
    format!("{} ({})", lease.holder, notes.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
