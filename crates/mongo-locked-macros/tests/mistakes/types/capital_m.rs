#![deny(deprecated)]
include!("../prelude.rs");

#[mongo_locked("job", ttl = "1M", crate = stand_in)]
fn job() -> Result<(), Error> {
    Ok(())
}
