include!("../prelude.rs");

#[mongo_locked("order:{id.trim()}")]
fn job(id: &str) -> Result<(), Error> {
    Ok(())
}
