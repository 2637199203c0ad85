include!("../prelude.rs");

#[mongo_locked("job")]
fn job() -> impl Future<Output = Result<(), Error>> {
    println!("unlocked");
    async { Ok(()) }
}
