include!("../prelude.rs");

trait Job {
    #[mongo_locked("job")]
    fn run(&self) -> Result<(), Error>;
}
