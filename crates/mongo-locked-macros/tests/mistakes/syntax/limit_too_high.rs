include!("../prelude.rs");

#[mongo_locked("job", limit = 201)]
fn job() -> Result<(), Error> {
    Ok(())
}
