//! Ways to use claims. The core knows one claim on one lock; whatever is built from several steps lives here.

pub(crate) mod attempt;
pub(crate) mod elect;
pub(crate) mod forget;
pub(crate) mod history;
pub(crate) mod once;
pub(crate) mod recorder;
pub(crate) mod roster;
pub(crate) mod run_error;
mod runner;
pub(crate) mod schedule;
pub(crate) mod several;
pub(crate) mod status;
pub(crate) mod tick;
pub(crate) mod value;
pub(crate) mod watch;
