include!("../prelude.rs");

#[mongo_locked("job:{id")]
fn job() -> Result<(), Error> {
    Ok(())
}
