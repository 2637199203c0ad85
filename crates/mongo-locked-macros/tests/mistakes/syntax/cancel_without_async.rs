include!("../prelude.rs");

#[mongo_locked("job", on_lost = cancel)]
fn job() -> Result<(), Error> {
    Ok(())
}
