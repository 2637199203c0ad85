//! A check-up of the deployment, for the command line.

use super::builder::{Builder, Target};
use crate::engine::{retrying, runtime};
use crate::error::{Error, Result};
use crate::store::mongo::MongoStore;
use crate::store::mongo::doctor::Checkup;

impl Builder {
    /// Examines the server and the collection, even one that `connect` would refuse, and changes nothing.
    /// The only error is a bad setting or a failed DNS look-up; the rest are findings.
    #[doc(hidden)]
    pub async fn doctor(self) -> Result<Checkup> {
        runtime::run(&runtime::handle()?, async move {
            let Target::Mongo { settings, .. } = self.target().await? else {
                return Err(Error::invalid("memory:// lives in one process, and has no server to examine"));
            };
            let connect = || Box::pin(MongoStore::connect((*settings).clone()));
            let store = retrying(settings.timeout, || (), connect).await;
            Ok(Box::pin(Checkup::of(&settings, store)).await)
        })
        .await
    }
}
