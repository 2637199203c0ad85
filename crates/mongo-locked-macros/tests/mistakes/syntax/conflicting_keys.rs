include!("../prelude.rs");

#[mongo_locked("job", shared, limit = 3)]
fn job() -> Result<(), Error> {
    Ok(())
}
