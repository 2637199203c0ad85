include!("../prelude.rs");

#[mongo_locked("api", rate = "0/min")]
fn call() {}
