//! The `callsheet` command.

use std::process::ExitCode;

#[callsheet::main]
fn main() -> ExitCode {
    callsheet::internal::run_command_line(std::env::args_os().skip(1)).into()
}
