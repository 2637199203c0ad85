include!("../prelude.rs");

#[mongo_locked("job", remember = "1h", attempts = 2)]
fn job() -> Result<(), Error> {
    Ok(())
}
