include!("../prelude.rs");

#[mongo_locked("")]
fn job() -> Result<(), Error> {
    Ok(())
}
