include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
async fn job() -> impl Sized {}
