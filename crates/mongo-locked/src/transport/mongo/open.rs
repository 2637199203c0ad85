//! All that happens before a client's first request.

use mongo_locked_core::error::Result;

use super::doctor::admission::admit;
use super::{Mongo, MongoSettings};

impl Mongo {
    /// Connects to a place that can keep the guarantees, and prepares it. Also gives a warning, if there is one.
    pub async fn open(settings: &MongoSettings) -> Result<(Self, Option<String>)> {
        let mongo = Self::connect(settings.clone()).await?;
        let has_index = admit(&mongo, settings).await?;
        let warning = if has_index { None } else { mongo.create_clean_up_index().await };
        Ok((mongo, warning))
    }
}
