include!("../prelude.rs");

#[mongo_locked("job", weight = u32::pow(2, 1))]
fn job() {}
