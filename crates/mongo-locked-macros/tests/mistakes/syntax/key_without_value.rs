include!("../prelude.rs");

#[mongo_locked("job", ttl)]
fn job() -> Result<(), Error> {
    Ok(())
}
