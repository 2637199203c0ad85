include!("../prelude.rs");

type Pair = (std::future::Ready<u32>, std::future::Ready<u32>);

#[mongo_locked("job", crate = stand_in)]
async fn job() -> Result<Pair, Error> {
    Err(Error)
}
