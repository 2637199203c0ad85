include!("../prelude.rs");

#[mongo_locked("order:{order_id}")]
fn job(id: u32, tenant: &str) -> Result<(), Error> {
    Ok(())
}
