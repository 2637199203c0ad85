include!("../prelude.rs");

#[mongo_locked("account:{from}", "account:{to}")]
fn transfer(from: u64, to: u64) {}
