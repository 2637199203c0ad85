include!("../prelude.rs");

#[mongo_locked([], ttl = 60)]
fn job() {}
