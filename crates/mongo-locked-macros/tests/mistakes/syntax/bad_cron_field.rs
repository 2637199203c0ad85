include!("../prelude.rs");

#[mongo_locked("job", cron = "0 25 * * *")]
fn job() -> Result<(), Error> {
    Ok(())
}
