include!("../prelude.rs");

#[mongo_locked("job", every = "50ms")]
fn job() -> Result<(), Error> {
    Ok(())
}
