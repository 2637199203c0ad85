include!("../prelude.rs");

#[mongo_locked("job", cron = "0 0 30 2 *")]
fn job() -> Result<(), Error> {
    Ok(())
}
