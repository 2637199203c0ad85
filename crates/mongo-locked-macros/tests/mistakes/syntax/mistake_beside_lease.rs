include!("../prelude.rs");

#[mongo_locked("job", lease = lease, ttl = 0)]
fn job() -> Result<i64, Error> {
    Ok(lease.token())
}
