//! Documents as JSON, on their way to and from Node's driver. `npm/src/driver/documents.ts` is the other side.
//!
//! That driver takes no bytes, and its `bson` cannot be reached from a client. Extended JSON would not do either: a
//! stranger's document can pass for its wrappers. So what JSON lacks is a pair of a tag and a value, and so is an array.

use mongo_locked_core::bson::{Bson, DateTime, Document, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::Value;

pub struct Outgoing(pub Document);

impl Serialize for Outgoing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fields(&self.0, serializer)
    }
}

struct Tagged<'a>(&'a Bson);

impl Serialize for Tagged<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Bson::Null | Bson::Boolean(_) | Bson::Int32(_) | Bson::Double(_) | Bson::String(_) => {
                self.0.serialize(serializer)
            }
            Bson::Document(document) => fields(document, serializer),
            Bson::Array(items) => {
                ("array", items.iter().map(Tagged).collect::<Vec<_>>()).serialize(serializer)
            }
            Bson::Int64(number) => ("long", number.to_string()).serialize(serializer),
            Bson::DateTime(time) => ("date", time.timestamp_millis()).serialize(serializer),
            Bson::Timestamp(time) => ("timestamp", [time.time, time.increment]).serialize(serializer),
            // No command has any other kind, except to send back what it has read.
            _ => serializer.serialize_none(),
        }
    }
}

fn fields<S: Serializer>(document: &Document, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(document.iter().map(|(key, value)| (key, Tagged(value))))
}

#[derive(serde::Deserialize)]
#[serde(from = "serde_json::Map<String, Value>")]
pub struct Incoming(pub Document);

impl From<serde_json::Map<String, Value>> for Incoming {
    fn from(fields: serde_json::Map<String, Value>) -> Self {
        Self(fields.into_iter().map(|(key, value)| (key, to_bson(value))).collect())
    }
}

/// A kind that locks never store is `Undefined`, which no reader takes for anything.
fn to_bson(value: Value) -> Bson {
    match value {
        Value::Null => Bson::Null,
        Value::Bool(flag) => flag.into(),
        Value::String(text) => text.into(),
        Value::Number(number) => match number.as_i64().map(i32::try_from) {
            Some(Ok(small)) => small.into(),
            _ => number.as_f64().into(),
        },
        Value::Object(fields) => Incoming::from(fields).0.into(),
        Value::Array(pair) => untag(pair).unwrap_or(Bson::Undefined),
    }
}

fn untag(pair: Vec<Value>) -> Option<Bson> {
    let [tag, value] = <[Value; 2]>::try_from(pair).ok()?;
    Some(match (tag.as_str()?, value) {
        ("array", Value::Array(items)) => items.into_iter().map(to_bson).collect(),
        ("long", value) => Bson::Int64(value.as_str()?.parse().ok()?),
        ("date", value) => DateTime::from_millis(value.as_i64()?).into(),
        ("timestamp", value) => {
            let [time, increment] = serde_json::from_value(value).ok()?;
            Timestamp { time, increment }.into()
        }
        _ => return None,
    })
}
