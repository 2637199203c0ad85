//! The checks that `connect` makes.

use mongo_locked_core::error::{Error, ErrorKind, Result};

#[cfg(not(target_family = "wasm"))]
use super::clocks;
use super::collection::{self, find_nothing};
use super::finding::{Finding, Verdict};
use super::{indexes, topology};
use crate::transport::mongo::{Mongo, MongoSettings};

/// Refuses a place that cannot keep the guarantees, with the cause. Otherwise returns whether it has the clean-up index.
///
/// The checks that can only warn are left out. So is the right to write, since a client may only want to read.
pub(crate) async fn admit(mongo: &Mongo, settings: &MongoSettings) -> Result<bool> {
    let refuse = |finding: Finding| match finding {
        Finding { verdict: Verdict::Fail(kind), detail, fix, cause, .. } => {
            let message = format!("cannot lock in {}.{}: {detail}", settings.database, settings.collection);
            let error = cause.iter().fold(Error::new(kind, message), Error::with_source_of);
            Err(fix.into_iter().fold(error, Error::noting))
        }
        _ => Ok(()),
    };
    // One command after another, so that they need only one connection.
    let place = async {
        if !settings.only_looks {
            refuse(topology::check(mongo).await)?;
        }
        refuse(collection::check(mongo, settings).await)?;
        let listed = indexes::list(mongo).await;
        if listed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unauthorized) {
            // Listing is a privilege of its own. A user who may not even read cannot lock.
            mongo.query(find_nothing(mongo)).await?;
        }
        indexes::check(&listed, settings).into_iter().try_for_each(refuse)?;
        Ok(listed.iter().flatten().any(indexes::is_clean_up_index))
    };
    #[cfg(target_family = "wasm")]
    let clocks = std::future::ready(Ok::<_, Error>(()));
    #[cfg(not(target_family = "wasm"))]
    let clocks = async {
        let finding = if settings.only_looks { None } else { clocks::check_briefly(mongo, settings).await };
        finding.map_or(Ok(()), refuse)
    };
    Ok(tokio::try_join!(place, clocks)?.0)
}
