//! The error for an argument that is refused.

pub type Result<T> = std::result::Result<T, Invalid>;

/// The core turns this into an error of the kind `InvalidArgument`, and the macro into a compile error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalid {
    pub message: String,
    /// The field of the [`Spec`](crate::Spec) that is at fault, if it is one.
    pub option: Option<&'static str>,
}

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), option: None }
    }

    pub(crate) fn of(option: &'static str, message: impl Into<String>) -> Self {
        Self { option: Some(option), ..Self::new(message) }
    }
}
