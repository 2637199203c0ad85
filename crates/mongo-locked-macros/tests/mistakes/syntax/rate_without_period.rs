include!("../prelude.rs");

#[mongo_locked("api", rate = 100)]
fn call() {}
