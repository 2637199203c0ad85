//! Names that no other process will choose.

/// From the operating system each time. A generator in memory would repeat itself in every process that is restored from
/// one snapshot, so that is only for a system which has no randomness to give.
pub(crate) fn random_bits() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))
}

/// Ninety-six random bits, as 24 hexadecimal digits.
pub(crate) fn random_id() -> String {
    format!("{:016x}{:08x}", random_bits(), random_bits() >> 32)
}
