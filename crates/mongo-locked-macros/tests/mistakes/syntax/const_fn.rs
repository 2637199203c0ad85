include!("../prelude.rs");

#[mongo_locked("job")]
const fn job() -> Result<(), Error> {
    Ok(())
}
