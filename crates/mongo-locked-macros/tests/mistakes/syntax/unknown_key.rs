include!("../prelude.rs");

#[mongo_locked("job", tll = 60)]
fn job() -> Result<(), Error> {
    Ok(())
}
