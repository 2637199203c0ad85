//! A client's reports, as the events that JavaScript publishes.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked::internal::{Observer, Report};
use serde_json::{Value, json};

use crate::error::ErrorFields;
use crate::id::Id;
use crate::mailbox::{Mailbox, Message, milliseconds};
use crate::task;

/// An event names its client and, if it is about the answer to one, its call.
pub fn observer(mailbox: &Arc<Mailbox>, client: Id) -> Observer {
    let mailbox = mailbox.clone();
    Arc::new(move |report| {
        let routine =
            matches!(report, Report::Acquired { .. } | Report::Busy { .. } | Report::Released { .. });
        let is_wanted = !routine || mailbox.is_observed();
        if is_wanted && let Some((name, fields)) = describe(report) {
            mailbox.post(Message::News("event", json!([name, fields, client, task::current()])));
        }
    })
}

fn describe(report: &Report) -> Option<(&'static str, Value)> {
    let ms = |duration: &Duration| milliseconds(*duration);
    Some(match report {
        Report::Acquired { lock, token, waited } => {
            ("acquired", json!({ "lock": **lock, "token": token, "waited": ms(waited) }))
        }
        Report::Busy { lock, holder, waited } => {
            ("busy", json!({ "lock": **lock, "holder": holder.as_deref(), "waited": ms(waited) }))
        }
        Report::Released { lock, token, held } => {
            ("released", json!({ "lock": **lock, "token": token, "held": ms(held) }))
        }
        Report::Lost { lock, token, held, reason } => {
            ("lost", json!({ "lock": **lock, "token": token, "held": ms(held), "reason": reason }))
        }
        Report::RenewalFailed { lock, token, error } => {
            ("renewalFailed", json!({ "lock": **lock, "token": token, "error": ErrorFields::from(error) }))
        }
        Report::Warning { message } => ("warning", json!({ "message": message })),
        Report::Transition { .. } => return None,
    })
}
