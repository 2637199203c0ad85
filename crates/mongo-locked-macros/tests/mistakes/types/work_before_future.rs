include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> impl Future<Output = Result<(), Error>> {
    println!("unlocked");
    async { Ok(()) }
}
