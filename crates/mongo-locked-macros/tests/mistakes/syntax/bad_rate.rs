include!("../prelude.rs");

#[mongo_locked("api", rate = "0/min")]
fn zero() {}

#[mongo_locked("api", rate = "fast")]
fn unreadable() {}

#[mongo_locked("api", rate = 100)]
fn without_period() {}

#[mongo_locked(["a", "b"], rate = "1/s")]
fn with_list() {}
