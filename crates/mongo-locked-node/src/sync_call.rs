//! The calls that have had their effect by JavaScript's next line. Those on a test store block until its clients have settled.

use std::sync::Arc;
use std::time::Duration;

use mongo_locked::internal::{Engine, ManualStore, Settings, Source};
use mongo_locked_core::rules::run::error_summary;
use mongo_locked_spec::limits;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cursor::{self, CursorKind};
use crate::error::{ErrorFields, Result};
use crate::events;
use crate::id::Id;
use crate::mailbox::{Mailbox, milliseconds};
use crate::options::{CallOptions, CloseOptions, ConnectOptions, GivenDuration, GivenSettings};
use crate::product::{Cursor, Resource};
use crate::resources::Resources;

/// As `SyncCalls` in protocol.ts, which names the arguments.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SyncCall {
    Validate(Option<String>, ConnectOptions),
    Create(Id, GivenSettings),
    Place(Id),
    Open(Id, Id, CursorKind, String, CallOptions),
    StartInTime(Id),
    Stop(Id),
    Abandon(Id),
    Recall,
    CloseTimes(CloseOptions),
    Summary(String),
    Limits,

    CreateStore(GivenDuration),
    TimeAfter(String, GivenDuration),
    AdvanceTo(String, Duration),
    Outage(String, bool),
    Lose(String, String),
}

impl SyncCall {
    pub fn perform(self, resources: &mut Resources, mailbox: &Arc<Mailbox>) -> Result<Value> {
        let store =
            |name: String| ManualStore::named(&name).ok_or_else(|| ErrorFields::bug("no such test store"));
        Ok(match self {
            Self::Validate(uri, options) => {
                let settings = Settings { source: uri.map(Source::Uri), ..options.read()? };
                settings.validate().and_then(|()| settings.check_uri())?.into()
            }
            Self::Create(id, settings) => {
                let settings =
                    Settings { observer: Some(events::observer(mailbox, id)), ..settings.read(id, mailbox)? };
                resources.add(id, Resource::Client(Engine::new(settings)?));
                Value::Null
            }
            Self::Place(client) => {
                json!(
                    resources
                        .client(client)
                        .ok()
                        .as_ref()
                        .filter(|engine| engine.is_connected())
                        .map(Engine::place)
                )
            }
            Self::Open(id, client, kind, name, options) => {
                let cursor = cursor::open(resources.client(client), kind, name, options.read()?)?;
                resources.add(id, Resource::Cursor(cursor));
                Value::Null
            }
            Self::StartInTime(id) => resources.start_in_time(id).into(),
            Self::Stop(id) => {
                // A runner that has ended is gone.
                if let Ok(Cursor::Steps(runner)) = resources.cursor(id) {
                    runner.stop();
                }
                Value::Null
            }
            Self::Abandon(id) => resources.abandon(id).into(),
            Self::Recall => resources.recall().into(),
            Self::CloseTimes(options) => json!(options.times()?.map(|time| time.map(milliseconds))),
            Self::Summary(message) => error_summary(&message).into(),
            Self::Limits => {
                json!({ "names": limits::MAX_NAMES, "partitions": limits::MAX_PARTITIONS, "valueBytes": limits::MAX_VALUE_BYTES })
            }

            Self::CreateStore(now) => json!(ManualStore::starting_at(now.read("now")?)?.name()),
            Self::TimeAfter(name, duration) => json!(store(name)?.time_after(duration.read("duration")?)?),
            Self::AdvanceTo(name, time) => {
                let mailbox = mailbox.clone();
                store(name)?.advance_to(time, move || !mailbox.is_empty())?.into()
            }
            Self::Outage(name, is_on) => store(name)?.outage(is_on)?.into(),
            Self::Lose(name, lock) => store(name)?.lose(&lock)?.into(),
        })
    }
}
