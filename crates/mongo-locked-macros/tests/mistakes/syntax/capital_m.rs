include!("../prelude.rs");

#[mongo_locked("job", remember = "1M")]
fn job() -> Result<(), Error> {
    Ok(())
}
