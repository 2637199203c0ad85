include!("../prelude.rs");

#[mongo_locked("job", ttl = 60000)]
fn job() -> Result<(), Error> {
    Ok(())
}
