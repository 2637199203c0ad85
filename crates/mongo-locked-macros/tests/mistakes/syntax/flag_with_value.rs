include!("../prelude.rs");

#[mongo_locked("job", shared = true)]
fn job() -> Result<(), Error> {
    Ok(())
}
