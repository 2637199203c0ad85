include!("../prelude.rs");

#[mongo_locked("job", cron = "@daily", time_zone = "Paris")]
fn job() -> Result<(), Error> {
    Ok(())
}
