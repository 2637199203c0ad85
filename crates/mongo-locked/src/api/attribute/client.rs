//! Which client a locked function uses when it names none.

use std::sync::{Arc, Mutex};

use mongo_locked_core::error::Result;
use tokio::sync::OnceCell;

use crate::api::locks::Locks;
use crate::runtime::process::{PerProcess, Process};
use crate::sync::Locking;

tokio::task_local! {
    static SCOPED: Locks;
}

struct DefaultClient {
    /// The one that the program has set, which wins over the one from the environment.
    set: Option<Locks>,
    /// The process in which a function has used the default's place. A forked one starts afresh.
    used_in: Option<Process>,
}

static DEFAULT: Mutex<DefaultClient> = Mutex::new(DefaultClient { set: None, used_in: None });

/// Connected by one caller at a time, or on `memory://` the first callers would each get a store of their own.
static FROM_ENVIRONMENT: PerProcess<Arc<OnceCell<Locks>>> = PerProcess::new();

impl DefaultClient {
    fn client(&self) -> Option<Locks> {
        self.set.clone().or_else(|| FROM_ENVIRONMENT.get_or_default().get().cloned())
    }

    fn use_client(&mut self) -> Option<Locks> {
        self.client().inspect(|_| self.used_in = Some(Process::current()))
    }
}

impl Locks {
    /// Makes this the client of every [`#[mongo_locked]`](macro@crate::mongo_locked) function that names
    /// no other and is in no [`scope`](Self::scope). Without a default, the first such call connects to `MONGO_LOCKED_URI`.
    ///
    /// Call this before any such function runs, and do not let one run if connecting has failed.
    ///
    /// # Panics
    ///
    /// If such a function has used a default client in another place, and that client is still open. Locks in the two
    /// places would not exclude each other. The message names both, and the default stays as it was.
    #[track_caller]
    #[expect(clippy::panic, reason = "a program that went on would lock in the wrong place")]
    pub fn set_default(&self) {
        let mut default = DEFAULT.locked();
        let is_used = default.used_in.is_some_and(Process::is_current);
        match default.client().filter(|current| is_used && !current.0.is_closed()) {
            Some(current) if current.0.place() != self.0.place() => {
                let origin = if default.set.is_some() { "an earlier default" } else { "MONGO_LOCKED_URI" };
                drop(default);
                panic!(
                    "set_default names {}, but locked functions have used {}, from {origin}. Locks in the two places \
                 would not exclude each other. Call set_default before any locked function runs, or give those that \
                 need another place a scope or the key locks",
                    self.0.place(),
                    current.0.place()
                );
            }
            Some(_) => {}
            None => default.used_in = None,
        }
        default.set = Some(self.clone());
    }

    /// Makes this the client of the [`#[mongo_locked]`](macro@crate::mongo_locked) functions that `future` calls, sync and
    /// async, unless they name another. Tests that run in parallel can so have a client each.
    ///
    /// A task or a thread that the future spawns is outside the scope. Give it one of its own.
    ///
    /// ```
    /// # use mongo_locked::{Error, Locks, mongo_locked};
    /// #[mongo_locked("report")]
    /// async fn report() -> Result<(), Error> {
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// Locks::connect("memory://").await?.scope(report()).await
    /// # }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(self.clone(), future)
    }

    /// The blocking form of [`scope`](Self::scope).
    pub fn scope_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        SCOPED.sync_scope(self.clone(), work)
    }
}

/// That of the innermost scope, or else the default, which is connected from the environment if there is none.
pub(super) async fn implied() -> Result<Locks> {
    if let Ok(locks) = SCOPED.try_with(Locks::clone) {
        return Ok(locks);
    }
    // It looks again after connecting, since the program may have set a default meanwhile.
    loop {
        if let Some(locks) = DEFAULT.locked().use_client() {
            return Ok(locks);
        }
        FROM_ENVIRONMENT.get_or_default().get_or_try_init(|| Locks::builder().connect()).await?;
    }
}
