include!("../prelude.rs");

#[mongo_locked("order:{order.number}", crate = stand_in)]
fn job(order: (u32, u32)) -> Result<(), Error> {
    Ok(())
}
