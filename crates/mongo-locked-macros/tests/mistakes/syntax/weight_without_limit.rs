include!("../prelude.rs");

#[mongo_locked("job", weight = 2)]
fn job() -> Result<(), Error> {
    Ok(())
}
