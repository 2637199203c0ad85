include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in)]
fn job() -> Box<dyn Stream> {
    unimplemented!()
}
