include!("../prelude.rs");

#[mongo_locked("job", ttl = 500ms)]
fn job() -> Result<(), Error> {
    Ok(())
}
