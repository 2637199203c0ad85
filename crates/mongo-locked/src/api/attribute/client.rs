//! Which client a locked function uses when it names none.

use std::sync::{Arc, Mutex};

use mongo_locked_core::error::Result;
use tokio::sync::OnceCell;

use crate::api::locks::Locks;
use crate::engine::telemetry::Pending;
use crate::runtime::process::PerProcess;
use crate::sync::Locking;

tokio::task_local! {
    pub(crate) static SCOPED: Locks;
}

static DEFAULT: Mutex<Option<Locks>> = Mutex::new(None);

/// Connected by one caller at a time, or on `memory://` the first callers would each get a store of their own.
static FROM_ENVIRONMENT: PerProcess<Arc<OnceCell<Locks>>> = PerProcess::new();

pub(crate) fn set_default(locks: &Locks) {
    let is_first = DEFAULT.locked().replace(locks.clone()).is_none();
    let earlier = FROM_ENVIRONMENT
        .get_or_default()
        .get()
        .map(Locks::place)
        .filter(|place| is_first && *place != locks.place());
    if let Some(earlier) = earlier {
        let message = format!(
            "locked functions have used {earlier}, from MONGO_LOCKED_URI, and will now use {}. Locks in the \
             two places do not exclude each other, so call set_default first",
            locks.place()
        );
        Pending::warning(Some(message), None).emit();
    }
}

/// That of the innermost scope, or else the default, which is connected from the environment if there is none.
pub(super) async fn implied() -> Result<Locks> {
    let set = SCOPED.try_with(Locks::clone).ok().or_else(|| DEFAULT.locked().clone());
    match set {
        Some(locks) => Ok(locks),
        None => {
            FROM_ENVIRONMENT.get_or_default().get_or_try_init(|| Locks::builder().connect()).await.cloned()
        }
    }
}
