include!("../prelude.rs");

#[mongo_locked("job", ttl = "31 days")]
fn job() -> Result<(), Error> {
    Ok(())
}
