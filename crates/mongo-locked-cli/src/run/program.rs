//! Whether a command's program can run, and what to say if it cannot.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};

use crate::exit::{self, Exit, Outcome};
use crate::show::shortened;

/// Where the C library looks if there is no PATH.
const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin";
/// Linux reads no more than this of a script to find its interpreter.
const MAX_FIRST_LINE: u64 = 256;

pub fn split(command: &[OsString]) -> Outcome<(&OsString, &[OsString])> {
    command.split_first().ok_or_else(|| Exit::quietly(exit::USAGE))
}

/// Fails as starting the program would, without starting it.
pub fn check(program: &OsStr) -> Outcome<()> {
    let path = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let find = |program: &OsStr| which::which_in(program, Some(&path), ".");
    if let Ok(file) = find(program) {
        let Some(missing) = interpreter(&file).filter(|name| find(name.as_ref()).is_err()) else {
            return Ok(());
        };
        let error = io::Error::new(io::ErrorKind::NotFound, format!("there is no interpreter {missing:?}"));
        return Err(cannot_run(program, &error));
    }
    let exists = if program.to_string_lossy().contains(path::is_separator) {
        Path::new(program).exists()
    } else {
        env::split_paths(&path).any(|directory| directory.join(program).is_file())
    };
    let error = if exists {
        io::Error::other("it is not an executable file")
    } else {
        io::Error::new(io::ErrorKind::NotFound, "there is no such program")
    };
    Err(cannot_run(program, &error))
}

/// What a script's first line names. A carriage return is part of that name, as it is to the system.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(MAX_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let words: Vec<&str> =
        str::from_utf8(line).ok()?.split([' ', '\t']).filter(|word| !word.is_empty()).collect();
    match words[..] {
        ["/usr/bin/env", name] if !name.starts_with('-') => Some(name.to_owned()),
        _ => words.first().map(ToString::to_string),
    }
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> Exit {
    let code = if error.kind() == io::ErrorKind::NotFound { exit::NOT_FOUND } else { exit::CANNOT_EXECUTE };
    Exit::new(code, format_args!("cannot run {}: {error}", shortened(&program.to_string_lossy())))
}
