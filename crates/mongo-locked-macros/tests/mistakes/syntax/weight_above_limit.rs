include!("../prelude.rs");

#[mongo_locked("job", limit = 2, weight = 3)]
fn job() {}
