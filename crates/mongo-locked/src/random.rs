//! Names that no other process will choose.

/// Ninety random bits, as 24 hexadecimal digits.
pub(crate) fn random_id() -> String {
    format!("{:024x}", uuid::Uuid::new_v4().as_u128() >> 32)
}
