include!("../prelude.rs");

#[mongo_locked("job", cron = "CRON_TZ=Asia/Tokyo 0 2 * * *", time_zone = "UTC")]
fn job() -> Result<(), Error> {
    Ok(())
}
