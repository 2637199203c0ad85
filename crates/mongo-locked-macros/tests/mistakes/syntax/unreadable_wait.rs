include!("../prelude.rs");

#[mongo_locked("job", wait = "always")]
fn job() -> Result<(), Error> {
    Ok(())
}
