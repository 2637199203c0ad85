//! What a test can do to its store. These calls block, so each has acted by the next line of the test.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked::__private::ManualStore;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::mailbox::Mailbox;
use crate::options::Span;

/// A string before the arguments is the store's name.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Control {
    Create(Span),
    TimeAfter(String, Span),
    AdvanceTo(String, Duration),
    Outage(String, bool),
    Lose(String, String),
}

pub fn control(control: &str, mailbox: &Arc<Mailbox>) -> String {
    let control = serde_json::from_str(control).map_err(Failure::bug);
    json!(control.and_then(|control| obey(control, mailbox.clone()))).to_string()
}

fn obey(control: Control, mailbox: Arc<Mailbox>) -> Result<Value> {
    let store = |name: String| ManualStore::named(&name).ok_or_else(|| Failure::bug("no such test store"));
    Ok(match control {
        Control::Create(now) => json!(ManualStore::starting_at(now.read("now")?)?.name()),
        Control::TimeAfter(name, duration) => json!(store(name)?.time_after(duration.read("duration")?)?),
        Control::AdvanceTo(name, time) => json!(store(name)?.advance_to(time, move || !mailbox.is_empty())?),
        Control::Outage(name, is_on) => store(name)?.outage(is_on).map(Value::from)?,
        Control::Lose(name, lock) => store(name)?.lose(&lock).map(Value::from)?,
    })
}
