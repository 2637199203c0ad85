include!("../prelude.rs");

#[mongo_locked("api", rate = "fast")]
fn call() {}
