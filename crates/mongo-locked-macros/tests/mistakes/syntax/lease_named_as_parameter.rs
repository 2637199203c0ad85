include!("../prelude.rs");

#[mongo_locked("job", lease = id)]
fn job(id: u32) -> Result<u32, Error> {
    Ok(id)
}
