include!("../prelude.rs");

#[mongo_locked("job", reentrant, every = "1h")]
fn job() -> Result<(), Error> {
    Ok(())
}
