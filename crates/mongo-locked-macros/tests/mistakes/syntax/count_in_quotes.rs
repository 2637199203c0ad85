include!("../prelude.rs");

#[mongo_locked("job", limit = "3")]
fn job() {}
