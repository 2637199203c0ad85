include!("../prelude.rs");

#[mongo_locked(vec!["a", "b"])]
fn job() {}
