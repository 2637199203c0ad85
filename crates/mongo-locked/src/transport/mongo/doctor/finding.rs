//! The result of a check.

use std::fmt::Display;

use serde::Serialize;

use mongo_locked_core::error::{Error, ErrorKind};

/// The result of one check.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "for the command line only")]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
    /// The error that kept the check from being made.
    #[serde(skip)]
    pub cause: Option<Error>,
}

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing to do.
    Ok,
    /// Locks work, at some cost or risk.
    Warn,
    /// Locks do not work, or are not safe.
    #[serde(untagged, serialize_with = "fail")]
    Fail(ErrorKind),
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes the field by reference")]
fn fail<S: serde::Serializer>(_: &ErrorKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("fail")
}

/// The name of a check, and the ways that it can come out.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, detail: impl Display) -> Finding {
        Finding { check: self.0, verdict: Verdict::Ok, detail: detail.to_string(), fix: None, cause: None }
    }

    pub fn warn(self, detail: impl Display, fix: impl Display) -> Finding {
        Finding { verdict: Verdict::Warn, fix: Some(fix.to_string()), ..self.ok(detail) }
    }

    pub fn fail(self, kind: ErrorKind, detail: impl Display, fix: impl Display) -> Finding {
        Finding { verdict: Verdict::Fail(kind), ..self.warn(detail, fix) }
    }

    /// The check could not be made. `action` is the privilege that it takes.
    pub fn unknown(self, error: &Error, action: &str) -> Finding {
        match error.kind() {
            ErrorKind::Unauthorized => self.warn(
                format_args!("not checked, since the user lacks {action}"),
                format_args!("run doctor as a user who has {action}"),
            ),
            kind => Finding {
                cause: Some(error.clone()),
                ..self.fail(kind, error, "deal with that cause, and try again")
            },
        }
    }
}
