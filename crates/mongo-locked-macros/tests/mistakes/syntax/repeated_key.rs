include!("../prelude.rs");

#[mongo_locked("job", ttl = 60, ttl = 30)]
fn job() -> Result<(), Error> {
    Ok(())
}
