//! The `mongo-locked` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    mongo_locked_cli::run(std::env::args_os()).into()
}
