include!("../prelude.rs");

#[mongo_locked("job", every = "1h", attempts = 2)]
fn job() -> Result<(), Error> {
    Ok(())
}
