//! How the command ended, on any system.

pub struct Ending {
    pub code: u8,
    /// A signal ended it or asked it to end, so whatever it leaves running was not meant to stay.
    pub interrupted: bool,
}
