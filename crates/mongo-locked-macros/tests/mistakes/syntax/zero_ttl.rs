include!("../prelude.rs");

#[mongo_locked("job", ttl = 0)]
fn job() -> Result<(), Error> {
    Ok(())
}
