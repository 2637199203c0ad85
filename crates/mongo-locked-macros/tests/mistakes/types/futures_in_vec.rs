include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> Result<Vec<impl Future<Output = u32>>, Error> {
    Ok(vec![async { 1 }])
}
