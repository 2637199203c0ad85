//! The caller's transaction: whether there is one, and how a refusal ends it.

use mongodb::bson::doc;
use mongodb::error::{ErrorKind, Result};
use mongodb::{ClientSession, Collection};

use super::server::{CONFLICTING_OPERATORS, NO_SUCH_TRANSACTION, code_of};
use super::update::STAMPS;

/// The driver tells only by refusing to start another. Starting and aborting an empty one sends nothing.
pub(super) async fn is_open(session: Option<&mut ClientSession>) -> Result<bool> {
    let Some(session) = session else { return Ok(false) };
    match session.start_transaction().await {
        Ok(()) => session.abort_transaction().await.map(|()| false),
        Err(error) => match &*error.kind {
            ErrorKind::Transaction { message, .. } => Ok(!message.contains("support")),
            _ => Err(error),
        },
    }
}

/// Has the server abort the session's transaction, which it does for any write that fails. After an abort through
/// the driver, the caller's further writes would run outside any transaction. If the server may not have had the
/// write, this gives the driver's error.
pub(super) async fn abort<T: Send + Sync>(
    collection: &Collection<T>,
    session: Option<&mut ClientSession>,
) -> Result<()> {
    let Some(session) = session else { return Ok(()) };
    if !is_open(Some(session)).await? {
        return Ok(());
    }
    let contradiction = doc! { "$set": { STAMPS: 0 }, "$unset": { STAMPS: 0 } };
    match collection.update_one(doc! { "_id": null }, contradiction).session(session).await {
        Err(error) if !matches!(code_of(&error), Some(CONFLICTING_OPERATORS | NO_SUCH_TRANSACTION)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
