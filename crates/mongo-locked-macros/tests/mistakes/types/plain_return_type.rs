include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> u32 {
    1
}
