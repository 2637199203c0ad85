//! The text that stands for a detached lease.
//!
//! It is a prefix, and then URL-safe Base64 of five fields with NULs between them and of their CRC-32. The sum tells a
//! handle that was cut short or mistyped from one whose lease has ended.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mongo_locked_core::call::Credential;
use mongo_locked_core::error::{Error, Result};
use mongo_locked_core::rules::record::{HANDLE_OWNER, Name};

use super::client::Engine;
use crate::random::random_id;

const PREFIX: &str = "ml1_";

/// More than the longest name, database and collection need.
const MAX_BYTES: usize = 1024;

/// The owner of a lease that is detached for the first time.
pub(super) fn new_owner() -> Arc<str> {
    format!("{HANDLE_OWNER}{}", random_id()).into()
}

pub(super) fn write(engine: &Engine, name: &str, Credential { token, owner }: &Credential) -> String {
    let secret = owner.trim_start_matches(HANDLE_OWNER);
    // The name is last, since only it may contain a NUL.
    let mut bytes =
        [&token.to_string(), secret, engine.database(), engine.collection(), &engine.stored_name(name)]
            .join("\0")
            .into_bytes();
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
}

impl Engine {
    /// Gives the lock that a handle is for, and its claim to the lease. It connects first, to be sure of its own database.
    pub async fn read_handle(&self, handle: &str) -> Result<(Name, Credential)> {
        self.connect().await?;
        read(self, handle)
    }
}

/// No message quotes the handle, which is a credential.
fn read(engine: &Engine, handle: &str) -> Result<(Name, Credential)> {
    let handle = handle.trim();
    let encoded = match handle.strip_prefix(PREFIX) {
        Some(encoded) if handle.len() <= MAX_BYTES => encoded,
        Some(_) => return Err(Error::invalid(format!("handle must be at most {MAX_BYTES} bytes long"))),
        None if handle.is_empty() => return Err(Error::invalid("handle is empty")),
        None => {
            return Err(Error::invalid(format!(
                "handle must be the text that detach gave, which starts with {PREFIX} and has no quotes around it"
            )));
        }
    };
    let damaged = || Error::invalid("handle has been cut short or changed");
    let text = decode(encoded).ok_or_else(damaged)?;
    let [token, secret, database, collection, name] = text.splitn(5, '\0').collect::<Vec<_>>()[..] else {
        return Err(damaged());
    };
    if (database, collection) != (engine.database(), engine.collection()) {
        let (theirs, ours) =
            (format!("{database}.{collection}"), format!("{}.{}", engine.database(), engine.collection()));
        return Err(Error::invalid(format!(
            "handle is for a lock in {theirs:?}, and this client uses {ours:?}"
        )));
    }
    let name = name.strip_prefix(&engine.0.prefix).ok_or_else(|| {
        Error::invalid(format!("handle is for a lock outside this client's prefix {:?}", engine.0.prefix))
    })?;
    let (token, owner) = (token.parse().map_err(|_| damaged())?, format!("{HANDLE_OWNER}{secret}").into());
    Ok((engine.checked_name(name)?, Credential { token, owner }))
}

fn decode(encoded: &str) -> Option<String> {
    let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
    let (text, sum) = bytes.split_last_chunk()?;
    String::from_utf8(text.to_vec()).ok().filter(|_| crc32fast::hash(text) == u32::from_be_bytes(*sum))
}
