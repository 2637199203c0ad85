include!("../prelude.rs");

#[mongo_locked("job", remember = "always")]
fn job() -> Result<(), Error> {
    Ok(())
}
