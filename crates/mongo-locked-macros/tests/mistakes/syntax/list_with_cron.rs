include!("../prelude.rs");

#[mongo_locked(["a", "b"], cron = "@daily")]
fn job() {}
