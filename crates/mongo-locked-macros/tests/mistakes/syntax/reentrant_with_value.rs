include!("../prelude.rs");

#[mongo_locked("job", reentrant = true)]
fn job() -> Result<(), Error> {
    Ok(())
}
