include!("../prelude.rs");

#[mongo_locked("job", reentrant, reentrant = wait)]
fn job() {}
