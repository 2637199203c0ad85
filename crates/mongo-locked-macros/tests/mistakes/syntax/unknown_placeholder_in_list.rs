include!("../prelude.rs");

#[mongo_locked(["account:{from}", "account:{too}"])]
fn transfer(from: u64, to: u64) {}
