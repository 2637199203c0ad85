//! A check-up of the deployment, for the command line.

use super::destination::Destination;
use super::settings::Settings;
use crate::runtime;
use crate::transport::mongo::doctor::checkup::Checkup;
use crate::transport::mongo::{Mongo, retrying};
use mongo_locked_core::error::{Error, Result};

impl Settings {
    /// Examines the server and the collection, even one that `connect` would refuse, and changes nothing.
    /// The only error is a bad setting or a failed DNS look-up; the rest are findings.
    pub async fn doctor(self) -> Result<Checkup> {
        runtime::run(async move {
            let (Destination::Mongo(settings), _) = self.complete()?.destination().await? else {
                return Err(Error::invalid("memory:// lives in one process, and has no server to examine"));
            };
            let connect = || Box::pin(Mongo::connect((*settings).clone()));
            let store = retrying(settings.timeout, connect).await;
            Ok(Box::pin(Checkup::of(&settings, store)).await)
        })
        .await
    }
}
