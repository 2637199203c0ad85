//! Ways to use claims. The core knows one claim on one lock; whatever is built from several steps lives here.

pub(crate) mod once;
pub(crate) mod several;
pub(crate) mod status;
