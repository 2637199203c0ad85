include!("../prelude.rs");

#[mongo_locked("job", on_lost = abort)]
fn job() -> Result<(), Error> {
    Ok(())
}
