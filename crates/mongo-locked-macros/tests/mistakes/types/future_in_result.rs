include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> Result<impl Future<Output = u32>, Error> {
    Ok(async { 1 })
}
