include!("../prelude.rs");

#[mongo_locked("job", max_hold = -1)]
fn job() -> Result<(), Error> {
    Ok(())
}
