include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> Result<u32, Error> {
    Ok("one")
}
