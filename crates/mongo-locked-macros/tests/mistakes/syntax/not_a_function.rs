include!("../prelude.rs");

#[mongo_locked("job")]
struct Job;
