include!("../prelude.rs");

#[mongo_locked("job", crate = stand_in, or_else = |_| std::future::ready(0))]
fn job() -> std::future::Ready<u32> {
    std::future::ready(1)
}
