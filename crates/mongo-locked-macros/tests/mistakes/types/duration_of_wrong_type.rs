include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in, ttl = seconds)]
fn job(seconds: u64) -> Result<(), Error> {
    Ok(())
}
