//! Exit codes, from `sysexits.h` and the shell, and the ways to end early.

use std::fmt::Display;
use std::io::{self, Write};

use mongo_locked::{Error, ErrorKind};

use crate::show;

pub const OK: u8 = 0;
pub const NO_SUCCESS: u8 = 1;
pub const USAGE: u8 = 64;
pub const NO_SUCH_THING: u8 = 66;
pub const UNAVAILABLE: u8 = 69;
pub const LOST: u8 = 70;
pub const DEADLOCK: u8 = 71;
pub const IO_ERROR: u8 = 74;
pub const BUSY: u8 = 75;
pub const INCOMPATIBLE: u8 = 76;
pub const UNAUTHORIZED: u8 = 77;
pub const NOT_CONFIGURED: u8 = 78;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub type Outcome<T = u8> = Result<T, Exit>;

/// An early end, with what to say about it.
#[derive(Debug)]
pub struct Exit {
    code: u8,
    message: Option<String>,
}

impl Exit {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: Some(message.to_string()) }
    }

    pub fn quietly(code: u8) -> Self {
        Self { code, message: None }
    }

    pub fn code(&self) -> u8 {
        self.code
    }

    pub fn report(self) -> u8 {
        self.message.inspect(|message| show::say(message));
        self.code
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.message.as_deref().unwrap_or_default())
    }
}

/// Ends a command that has done its work, with one line on stdout.
pub fn conclude(sentence: &str) -> Outcome {
    let mut out = show::stdout();
    writeln!(out, "{}", show::printable(sentence))?;
    out.flush()?;
    Ok(OK)
}

pub fn code_of(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Failed => NO_SUCCESS,
        ErrorKind::Busy => BUSY,
        ErrorKind::Lost => LOST,
        ErrorKind::Deadlock => DEADLOCK,
        ErrorKind::InvalidArgument => USAGE,
        ErrorKind::Incompatible => INCOMPATIBLE,
        ErrorKind::Unauthorized => UNAUTHORIZED,
        ErrorKind::NotConfigured => NOT_CONFIGURED,
        _ => UNAVAILABLE,
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::new(code_of(error.kind()), error)
    }
}

impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has what it wanted, as with `| head`.
            io::ErrorKind::BrokenPipe => Self::quietly(OK),
            _ => Self::new(IO_ERROR, error),
        }
    }
}
