include!("../prelude.rs");

#[mongo_locked(vec!["a", "b"], crate = stand_in)]
fn job() {}
