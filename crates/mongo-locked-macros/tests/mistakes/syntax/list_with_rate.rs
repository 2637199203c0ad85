include!("../prelude.rs");

#[mongo_locked(["a", "b"], rate = "1/s")]
fn call() {}
