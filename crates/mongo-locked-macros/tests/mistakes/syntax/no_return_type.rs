include!("../prelude.rs");

#[mongo_locked("job")]
fn job() {}
